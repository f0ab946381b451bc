/*
 * The TCP connections that are open through a guest's NIC. A killed VM cannot close them, so its
 * process keeps this table in a shared file, from which the supervisor then resets each peer.
 * Frames and the table are hostile, but yield no frame that the guest could not have sent itself.
 */
#pragma once

#include "base/buffer.h"

/* The table's capacity. Beyond it, the oldest flow is forgotten. */
#define NET_FLOWS_MAX 65536
/* Enough of a frame for its Ethernet, IP and TCP headers. */
#define NET_FLOWS_HEAD_SIZE (14 + 40 + 20)

/* Returns the file of an empty table, or -errno. */
int net_flows_create(void);

/* Writes to the tap a reset for each connection in a table that nobody changes any more. */
void net_flows_reset(int table_fd, int tap_fd);

/* The rest is for the VM's process. */

struct net_flows;

/* Maps a table, or returns NULL with errno. The descriptor stays the caller's. */
struct net_flows *net_flows_open(int table_fd);
void net_flows_free(struct net_flows *flows);

/* Updates the table from the first size bytes of an Ethernet frame. */
void net_flows_observe(struct net_flows *flows, const void *head, size_t size, bool from_guest);
