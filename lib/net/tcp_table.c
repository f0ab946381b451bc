#include "net/tcp_table.h"

#include <stdio.h>

/*
 * Parses an endpoint, and destroys its text. Each word is in host order: "0100007F" is 127.0.0.1.
 */
static struct net_endpoint parse_endpoint(int family, char *address, const char *port)
{
	uint32_t words[4] = { 0 };

	for (size_t i = strlen(address) / 8; i-- > 0;) {
		words[i] = strtoul(address + 8 * i, NULL, 16);
		address[8 * i] = '\0';
	}
	return net_endpoint_make(family, words, strtoul(port, NULL, 16));
}

/* Parses a line: slot, local, remote, state, queues, timer, retries, uid, probes and inode. */
static bool parse_line(const char *line, int family, struct net_tcp_socket *out)
{
	char local[33], local_port[5], remote[33], remote_port[5], state[3], queue[9], inode[2];

	if (sscanf(line, "%*s %32[0-9A-F]:%4s %32[0-9A-F]:%4s %2s %8s%*s %*s %*s %*s %*s %1s",
		   local, local_port, remote, remote_port, state, queue, inode) != 7)
		return false;
	*out = (struct net_tcp_socket){
		.local = parse_endpoint(family, local, local_port),
		.remote = parse_endpoint(family, remote, remote_port),
		.state = strtoul(state, NULL, 16),
		.unacknowledged = strtoul(queue, NULL, 16),
		.has_file = inode[0] != '0',
	};
	return true;
}

static void read_table(const char *path, int family, net_table_visitor *visit, void *context)
{
	FILE *table = fopen(path, "re");
	struct net_tcp_socket socket;
	char line[256];

	if (!table)
		return;
	while (fgets(line, sizeof(line), table))
		if (parse_line(line, family, &socket) && !visit(&socket, context))
			break;
	fclose(table);
}

void net_tcp_table_read(net_table_visitor *visit, void *context)
{
	read_table("/proc/thread-self/net/tcp", AF_INET, visit, context);
	read_table("/proc/thread-self/net/tcp6", AF_INET6, visit, context);
}

void net_udp_table_read(net_table_visitor *visit, void *context)
{
	read_table("/proc/thread-self/net/udp", AF_INET, visit, context);
	read_table("/proc/thread-self/net/udp6", AF_INET6, visit, context);
}
