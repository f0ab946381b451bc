/* Takes snapshots of plain memory as the kvm engine does, with memory files for layers. */
#include "unit.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "base/alloc.h"
#include "base/message.h"
#include "vmm/snapshot/pages.h"

#define PAGE VM_PAGE_BYTES
#define BOOT_PAGES 1024
#define PAGES 1536

struct guest {
	struct page_areas ram;
	struct page_map map;
	int layer_fds[VM_LAYERS_MAX];
};

static struct bh_err err;

static uint8_t *map_zeroes(uint64_t pages)
{
	uint8_t *host = mmap(NULL, pages * PAGE, PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	assert_ptr_not_equal(host, MAP_FAILED);
	madvise(host, pages * PAGE, MADV_NOHUGEPAGE);
	return host;
}

static struct guest guest_new(void)
{
	return (struct guest){ { { { map_zeroes(BOOT_PAGES), BOOT_PAGES },
				   { map_zeroes(PAGES - BOOT_PAGES), PAGES - BOOT_PAGES } } } };
}

static void guest_free(struct guest *guest)
{
	for (unsigned i = 0; i < guest->map.layer_count; i++)
		close(guest->layer_fds[i]);
	page_map_free(&guest->map);
	for (int i = 0; i < 2; i++)
		munmap(guest->ram.parts[i].host, guest->ram.parts[i].pages * PAGE);
}

static uint8_t *page_of(const struct guest *guest, uint64_t page)
{
	return guest->ram.parts[page >= BOOT_PAGES].host + page % BOOT_PAGES * PAGE;
}

static void fill(struct guest *guest, uint64_t first, uint64_t count, int byte)
{
	for (uint64_t page = first; page < first + count; page++)
		memset(page_of(guest, page), byte, PAGE);
}

/* Returns how many pages it wrote. */
static uint64_t snapshot(struct guest *guest, uint32_t lost_layers)
{
	bh_auto(bh_closep) int pagemap_fd = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
	int old_fds[VM_LAYERS_MAX], only_new[VM_LAYERS_MAX];
	uint64_t changed[PAGES / 64] = { 0 };
	unsigned count = 0;
	struct page_map next = { 0 };
	uint32_t kept;

	assert_int_equal(pages_find_private(pagemap_fd, guest->ram.parts[0], changed, 0, &err), 0);
	assert_int_equal(
		pages_find_private(pagemap_fd, guest->ram.parts[1], changed, BOOT_PAGES, &err), 0);
	pages_survey(&guest->ram, &guest->map, changed, &next);
	kept = page_map_add_layer(&next, lost_layers);
	assert_int_equal(kept & lost_layers, 0);
	memcpy(old_fds, guest->layer_fds, sizeof(old_fds));
	for (unsigned i = 0; i < guest->map.layer_count; i++)
		if (kept >> i & 1)
			guest->layer_fds[count++] = old_fds[i];
		else
			close(old_fds[i]);
	assert_int_equal(count + 1, next.layer_count);
	memset(only_new, -1, sizeof(only_new));
	only_new[count] = guest->layer_fds[count] = memfd_create("layer", MFD_CLOEXEC);
	assert_int_equal(pages_send(&guest->ram, &next, only_new[count], &err), 0);
	assert_int_equal(pages_map(&guest->ram, &next, only_new, true, &err), 0);
	page_map_free(&guest->map);
	guest->map = next;
	return lseek(only_new[count], 0, SEEK_END) / PAGE;
}

static struct guest restore(const struct guest *parent, bool mapped)
{
	bh_auto(bh_message_freep) Machine__PageMap *stored = page_map_encode(&parent->map);
	struct guest child = guest_new();

	for (unsigned i = 0; i < parent->map.layer_count; i++) {
		child.layer_fds[i] = dup(parent->layer_fds[i]);
		child.map.layer_pages[child.map.layer_count++] =
			lseek(child.layer_fds[i], 0, SEEK_END) / PAGE;
	}
	assert_int_equal(page_map_decode(&child.map, stored, &err), 0);
	assert_int_equal(mapped ? pages_map(&child.ram, &child.map, child.layer_fds, false, &err)
				: pages_copy(&child.ram, &child.map, child.layer_fds, &err),
			 0);
	return child;
}

static void assert_same(const struct guest *one, const struct guest *other)
{
	for (int i = 0; i < 2; i++)
		assert_int_equal(memcmp(one->ram.parts[i].host, other->ram.parts[i].host,
					one->ram.parts[i].pages * PAGE),
				 0);
}

static void a_snapshot_writes_only_what_changed_since_the_last(void **unused)
{
	bh_auto(guest_free) struct guest parent = guest_new();

	fill(&parent, 1000, 100, 1);
	fill(&parent, 10, 5, 0);
	assert_int_equal(snapshot(&parent, 0), 100);
	assert_int_equal(page_of(&parent, 1099)[0], 1);
	fill(&parent, 1050, 3, 2);
	fill(&parent, 1060, 1, 0);
	assert_int_equal(snapshot(&parent, 0), 3);
	assert_int_equal(snapshot(&parent, 0), 0);
	for (int mapped = 0; mapped < 2; mapped++) {
		bh_auto(guest_free) struct guest child = restore(&parent, mapped);

		assert_same(&parent, &child);
	}
}

static void a_child_and_its_parent_see_nothing_that_the_other_writes(void **unused)
{
	bh_auto(guest_free) struct guest parent = guest_new();

	fill(&parent, 0, 2, 1);
	snapshot(&parent, 0);
	bh_auto(guest_free) struct guest child = restore(&parent, true);

	fill(&parent, 0, 1, 2);
	fill(&child, 1, 1, 3);
	assert_int_equal(page_of(&child, 0)[0], 1);
	assert_int_equal(page_of(&parent, 1)[0], 1);
	assert_int_equal(snapshot(&child, 0), 1);
}

static void a_layer_that_is_lost_or_mostly_dead_is_written_again(void **unused)
{
	bh_auto(guest_free) struct guest guest = guest_new();

	fill(&guest, 0, 100, 1);
	snapshot(&guest, 0);
	assert_int_equal(snapshot(&guest, 1), 100);
	fill(&guest, 0, 60, 2);
	assert_int_equal(snapshot(&guest, 0), 100);
	assert_int_equal(guest.map.layer_count, 1);
}

static void a_long_chain_of_forks_loses_nothing_and_keeps_few_layers(void **unused)
{
	bh_auto(guest_free) struct guest guest = guest_new(), expected = guest_new();
	unsigned seed = 1, most_layers = 0;

	for (int generation = 0; generation < 60; generation++) {
		struct guest child;

		for (int writes = 0; writes < 6; writes++) {
			uint64_t first = rand_r(&seed) % (PAGES - 8), count = 1 + rand_r(&seed) % 8;
			int byte = rand_r(&seed) % 4;

			fill(&guest, first, count, byte);
			fill(&expected, first, count, byte);
		}
		snapshot(&guest, 0);
		most_layers = bh_max(most_layers, guest.map.layer_count);
		assert_same(&guest, &expected);
		child = restore(&guest, true);
		guest_free(&guest);
		guest = child;
	}
	assert_same(&guest, &expected);
	assert_int_equal(most_layers, VM_LAYERS_MAX);
}

static void scattered_changes_cost_little_and_never_too_many_mappings(void **unused)
{
	for (uint64_t changes = 5000; changes <= 50000; changes *= 10) {
		bh_auto(page_map_free) struct page_map map = { .layer_count = 1 };

		for (uint64_t i = 0; i < changes; i++) {
			page_map_append(&map, (struct page_extent){ 1, PAGES_UNSAVED });
			page_map_append(&map, (struct page_extent){ 1 + i % 200, 0, map.pages });
		}
		map.layer_pages[0] = map.pages;
		page_map_add_layer(&map, 0);
		assert_true(map.count <= PAGE_MAP_EXTENTS_MAX);
		if (2 * changes <= PAGE_MAP_EXTENTS_MAX)
			assert_true(map.layer_pages[1] <= changes + changes / 4);
	}
}

static void a_map_that_reaches_beyond_its_layers_or_its_machine_is_refused(void **unused)
{
	static const uint64_t bad[][3] = {
		{ 5, 1, 6 }, { 1, 2, 0 }, { 2, 1, UINT64_MAX }, { UINT64_MAX, 0, 0 }, { 1, 9, 0 },
	};
	bh_auto(guest_free) struct guest guest = guest_new();

	for (size_t i = 0; i < bh_countof(bad); i++) {
		bh_auto(page_map_free) struct page_map map = { .layer_count = 1,
							       .layer_pages = { 10 } };
		Machine__PageMap stored = { .n_pages = 1,
					    .pages = &(uint64_t){ bad[i][0] },
					    .n_layers = 1,
					    .layers = &(uint32_t){ bad[i][1] },
					    .n_layer_pages = 1,
					    .layer_pages = &(uint64_t){ bad[i][2] } };

		assert_int_equal(page_map_decode(&map, &stored, &err), -EBADMSG);
	}
	page_map_append(&guest.map, (struct page_extent){ PAGES + 1, PAGES_OF_ZEROES });
	assert_int_equal(pages_map(&guest.ram, &guest.map, guest.layer_fds, true, &err), -EBADMSG);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_snapshot_writes_only_what_changed_since_the_last),
		cmocka_unit_test(a_child_and_its_parent_see_nothing_that_the_other_writes),
		cmocka_unit_test(a_layer_that_is_lost_or_mostly_dead_is_written_again),
		cmocka_unit_test(a_long_chain_of_forks_loses_nothing_and_keeps_few_layers),
		cmocka_unit_test(scattered_changes_cost_little_and_never_too_many_mappings),
		cmocka_unit_test(a_map_that_reaches_beyond_its_layers_or_its_machine_is_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
