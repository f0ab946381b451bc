/*
 * One end of one connection. It is in C because Python takes seconds to start under emulation.
 * WHERE is ADDRESS:PORT or PATH to connect, or @PORT or @PATH to accept.
 *
 *   fill WHERE        send until nothing more fits, close, and print how much was sent
 *   drain WHERE [GO]  once the file GO exists, read; print how much came, and "end" or "reset"
 *   cut WHERE N       send N bytes, wait until they are acknowledged, and reset
 *   udp WHERE TEXT    send one datagram
 */
#include <arpa/inet.h>
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/un.h>
#include <unistd.h>

#define FULL_MS 300

static char bytes[1 << 18];

union address {
	struct sockaddr any;
	struct sockaddr_in ip;
	struct sockaddr_un local;
};

static long check(long result, const char *what)
{
	if (result < 0) {
		perror(what);
		exit(1);
	}
	return result;
}

static socklen_t parse(char *text, union address *out)
{
	char *port;

	if (strchr(text, '/')) {
		out->local = (struct sockaddr_un){ .sun_family = AF_UNIX };
		snprintf(out->local.sun_path, sizeof(out->local.sun_path), "%s", text);
		return sizeof(out->local);
	}
	out->ip = (struct sockaddr_in){ .sin_family = AF_INET };
	port = strchr(text, ':');
	if (port) {
		*port++ = '\0';
		inet_pton(AF_INET, text, &out->ip.sin_addr);
	}
	out->ip.sin_port = htons(strtoul(port ? port : text, NULL, 10));
	return sizeof(out->ip);
}

static int open_connection(char *where, int type)
{
	union address address;
	int accepts = where[0] == '@', accepted;
	socklen_t size = parse(where + accepts, &address);
	int fd = (int)check(socket(address.any.sa_family, type, 0), "socket");

	if (!accepts) {
		check(connect(fd, &address.any, size), "connect");
		return fd;
	}
	setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int));
	check(bind(fd, &address.any, size), "bind");
	check(listen(fd, 1), "listen");
	puts("listening");
	accepted = (int)check(accept(fd, NULL, NULL), "accept");
	close(fd);
	return accepted;
}

static void fill(int fd)
{
	long size = 0;

	while (poll(&(struct pollfd){ .fd = fd, .events = POLLOUT }, 1, FULL_MS) > 0)
		size += check(send(fd, bytes, sizeof(bytes), MSG_DONTWAIT), "send");
	close(fd);
	printf("sent %ld\n", size);
}

static void drain(int fd, const char *go)
{
	long size = 0, got;

	while (go && access(go, F_OK) < 0)
		poll(NULL, 0, 50);
	while ((got = read(fd, bytes, sizeof(bytes))) > 0)
		size += got;
	if (got < 0 && errno != ECONNRESET)
		check(got, "read");
	printf("got %ld %s\n", size, got < 0 ? "reset" : "end");
}

static void cut(int fd, size_t size)
{
	int queued;

	check(write(fd, bytes, size < sizeof(bytes) ? size : sizeof(bytes)), "write");
	while (ioctl(fd, TIOCOUTQ, &queued) == 0 && queued > 0)
		poll(NULL, 0, 10);
	setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 }, sizeof(struct linger));
}

int main(int argc, char **argv)
{
	int fd;

	if (argc < 3)
		return 2;
	setlinebuf(stdout);
	fd = open_connection(argv[2], strcmp(argv[1], "udp") == 0 ? SOCK_DGRAM : SOCK_STREAM);
	puts("connected");
	if (strcmp(argv[1], "fill") == 0)
		fill(fd);
	else if (strcmp(argv[1], "drain") == 0)
		drain(fd, argv[3]);
	else if (strcmp(argv[1], "cut") == 0 && argc == 4)
		cut(fd, strtoul(argv[3], NULL, 10));
	else if (strcmp(argv[1], "udp") == 0 && argc == 4)
		check(write(fd, argv[3], strlen(argv[3])), "write");
	else
		return 2;
	return 0;
}
