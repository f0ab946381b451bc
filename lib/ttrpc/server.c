#include "ttrpc/server.h"

#include <assert.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <utlist.h>

#include "base/alloc.h"
#include "base/log.h"

#define CONNECTIONS_MAX 1024
#define UNSENT_MAX (4 * TTRPC_BODY_MAX)
#define ACCEPT_PAUSE_MS 100

/*
 * Sends what the socket takes. Needs the lock. On failure it shuts the socket down, and the loop
 * closes the connection.
 */
static void flush(struct connection *connection, bool waiting_for_room)
{
	struct bh_buf *unsent = &connection->unsent;
	ssize_t sent =
		bh_send(connection->watch.fd, unsent->data, unsent->size, NULL, MSG_DONTWAIT);

	if (sent > 0)
		bh_buf_consume(unsent, sent);
	if ((sent < 0 && sent != -EAGAIN) || unsent->size > UNSENT_MAX) {
		bh_buf_free(unsent);
		shutdown(connection->watch.fd, SHUT_RDWR);
	}
	if (waiting_for_room != (unsent->size > 0))
		bh_loop_modify(connection->server->loop, &connection->watch,
			       unsent->size > 0 ? EPOLLIN | EPOLLOUT : EPOLLIN);
}

void connection_send(struct connection *connection, const struct bh_buf *frame)
{
	bh_guard(&connection->lock);
	bool waiting_for_room = connection->unsent.size > 0;

	if (connection->watch.fd < 0)
		return;
	bh_buf_append(&connection->unsent, frame->data, frame->size);
	flush(connection, waiting_for_room);
}

void connection_release(struct connection *connection)
{
	if (atomic_fetch_sub(&connection->references, 1) == 1)
		free(connection);
}

static void connection_close(struct connection *connection)
{
	struct ttrpc_server *server = connection->server;

	pthread_mutex_lock(&connection->lock);
	bh_loop_close(server->loop, &connection->watch);
	bh_buf_free(&connection->unsent);
	pthread_mutex_unlock(&connection->lock);

	wire_frame_clear(&connection->frame);
	DL_DELETE(server->connections, connection);
	server->connection_count--;
	connection_release(connection);
}

static void connection_ready(struct bh_watch *watch, uint32_t events)
{
	struct connection *connection = bh_container_of(watch, struct connection, watch);
	int result;

	if (events & EPOLLOUT) {
		bh_guard(&connection->lock);

		flush(connection, true);
	}
	result = wire_receive(watch->fd, WIRE_REQUEST, &connection->frame);
	if (result == -EAGAIN)
		return;
	if (result == 0)
		result = dispatch_frame(connection);
	wire_frame_clear(&connection->frame);
	if (result == -EPROTO)
		bh_warn("closed a connection that sent a malformed or oversized ttrpc frame");
	if (result < 0)
		connection_close(connection);
}

int ttrpc_server_serve(struct ttrpc_server *server, int fd, struct bh_err *err)
{
	bh_auto(bh_closep) int owned_fd = fd;
	bh_auto(bh_freep) struct connection *connection = bh_new(struct connection);
	struct connection *added;

	if (server->connection_count >= CONNECTIONS_MAX)
		return bh_refuse(err, EMFILE, "more than %d connections", CONNECTIONS_MAX);
	connection->server = server;
	connection->references = 1;
	connection->watch = (struct bh_watch){ .fd = fd, .ready = connection_ready };
	pthread_mutex_init(&connection->lock, NULL);
	if (bh_loop_add(server->loop, &connection->watch, EPOLLIN, err) < 0)
		return bh_err_result(err);
	bh_take_fd(&owned_fd);
	added = bh_take(&connection);
	DL_APPEND(server->connections, added);
	server->connection_count++;
	return 0;
}

static void listen_again(struct bh_timer *timer)
{
	struct ttrpc_server *server = bh_container_of(timer, struct ttrpc_server, listen_again);

	bh_loop_modify(server->loop, &server->listener, EPOLLIN);
}

static void take_reserve(struct ttrpc_server *server)
{
	if (server->reserve_fd < 0)
		server->reserve_fd = fcntl(server->listener.fd, F_DUPFD_CLOEXEC, 0);
}

/*
 * Accepts a connection, giving up the reserved descriptor if no other is left. Otherwise even a
 * caller that only wants to send a signal would wait forever.
 */
static int accept_caller(struct ttrpc_server *server)
{
	int fd;

	take_reserve(server);
	fd = accept4(server->listener.fd, NULL, NULL, SOCK_CLOEXEC);
	if (fd >= 0 || errno != EMFILE)
		return fd;
	bh_closep(&server->reserve_fd);
	return accept4(server->listener.fd, NULL, NULL, SOCK_CLOEXEC);
}

static void listener_ready(struct bh_watch *watch, uint32_t events)
{
	struct ttrpc_server *server = bh_container_of(watch, struct ttrpc_server, listener);
	int fd = accept_caller(server);
	struct bh_err err;

	if (fd >= 0) {
		if (ttrpc_server_serve(server, fd, &err) < 0)
			bh_warn("refused a connection: %s", err.text);
	} else if (errno != EAGAIN && errno != ECONNABORTED) {
		/* Out of descriptors: the listener stays ready, and the loop would spin. */
		bh_loop_modify(server->loop, watch, 0);
		bh_timer_start(server->loop, &server->listen_again, ACCEPT_PAUSE_MS);
	}
}

int ttrpc_server_listen(struct ttrpc_server *server, int fd, struct bh_err *err)
{
	assert(server->listener.fd < 0);
	server->listener.fd = fd;
	take_reserve(server);
	bh_set_nonblocking(fd, true);
	return bh_loop_add(server->loop, &server->listener, EPOLLIN, err);
}

void ttrpc_server_register(struct ttrpc_server *server, const struct ttrpc_service *service,
			   void *context)
{
	assert(server->registration_count < SERVICES_MAX);
	server->registrations[server->registration_count++] =
		(struct registration){ .service = service, .context = context };
}

struct ttrpc_server *ttrpc_server_new(struct bh_loop *loop)
{
	struct ttrpc_server *server = bh_new(struct ttrpc_server);

	server->loop = loop;
	server->listener = (struct bh_watch){ .fd = -1, .ready = listener_ready };
	server->reserve_fd = -1;
	server->listen_again.expired = listen_again;
	pthread_mutex_init(&server->lock, NULL);
	pthread_cond_init(&server->idle, NULL);
	return server;
}

static void unlock_and_free_if_unused(struct ttrpc_server *server)
{
	bool unused = server->closed && server->handler_threads == 0;

	pthread_mutex_unlock(&server->lock);
	if (unused)
		free(server);
}

void ttrpc_server_stop_listening(struct ttrpc_server *server)
{
	bh_timer_stop(server->loop, &server->listen_again);
	bh_loop_close(server->loop, &server->listener);
	bh_closep(&server->reserve_fd);
}

void ttrpc_server_free(struct ttrpc_server *server)
{
	struct connection *connection, *next;

	if (!server)
		return;
	ttrpc_server_stop_listening(server);
	DL_FOREACH_SAFE(server->connections, connection, next)
		connection_close(connection);
	pthread_mutex_lock(&server->lock);
	server->closed = true;
	unlock_and_free_if_unused(server);
}

void server_count_thread(struct ttrpc_server *server)
{
	bh_guard(&server->lock);

	server->handler_threads++;
}

void server_release_thread(struct ttrpc_server *server)
{
	pthread_mutex_lock(&server->lock);
	server->handler_threads--;
	pthread_cond_broadcast(&server->idle);
	unlock_and_free_if_unused(server);
}

void ttrpc_server_drain(struct ttrpc_server *server)
{
	bh_guard(&server->lock);

	while (server->handler_threads > 0)
		pthread_cond_wait(&server->idle, &server->lock);
}
