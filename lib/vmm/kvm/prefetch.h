/*
 * Gives a clone the pages that a start needs before it runs, which spares it an exit for each.
 * A template or a snapshot lists them twice over: those that get written, and then all that get
 * used. The lists are only advice, so one that is wrong costs time and no more.
 */
#pragma once

#include "base/buffer.h"
#include "vmm/kvm/ram.h"

/* At most this many pages of each list count. A copied page costs every clone its memory. */
#define PREFETCH_COPIED_MAX 4096
#define PREFETCH_MAPPED_MAX 16384

/* A restored guest that has written to more pages is past its start. */
#define PREFETCH_WORKING_SET_COPIED_MAX 1536

/* Appends a list of the pages whose bits are set. The list ends with prefetch_end_list. */
void prefetch_add_pages(struct bh_buf *list, uint64_t gpa, const uint64_t *bitmap, size_t pages);
void prefetch_end_list(struct bh_buf *list);

/* Writes a list of the pages that KVM has logged since ram_log_pages. */
int prefetch_save_list(const struct ram *ram, int fd, struct bh_err *err);

/* Writes both lists for a restored guest, from what it has used. -E2BIG once that is too much. */
int prefetch_save_working_set(const struct guest_mem *mem, int pagemap_fd, int fd,
			      struct bh_err *err);

/* Takes the next list, and makes its pages the clone's own. */
void prefetch_copy(const struct guest_mem *mem, struct bh_reader *lists);

/* Takes that list again, and gives up each copy that equals the same page of original. */
void prefetch_drop_unchanged(const struct ram *ram, const uint8_t *original,
			     struct bh_reader *lists);

/* Takes the next list, and has KVM map its pages, which it can from Linux 6.11 on. */
void prefetch_map(const struct guest_mem *mem, int vcpu_fd, struct bh_reader *lists);
