#include "link.h"

#include <gnutls/crypto.h>
#include <gnutls/gnutls.h>
#include <netinet/tcp.h>
#include <poll.h>

#include "base/alloc.h"
#include "base/buffer.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/thread.h"
#include "net/endpoint.h"

#define PRIORITIES "NORMAL:-VERS-ALL:+VERS-TLS1.3:-KX-ALL:+ECDHE-PSK:-GROUP-ALL:+GROUP-X25519"
#define IDENTITY "bulkhead"
#define RECORD_SIZE (16 * BH_KIB) /* the largest, so that the library keeps no bytes from poll */
#define STALL_TIMEOUT_MS 610000	  /* as in a tunnel */
#define LINGER_MS 5000

/* A machine that has gone sends no reset. A quiet link learns of that within 20 s. */
#define PROBE_INTERVAL_S 5
#define PROBE_COUNT 3

struct link {
	int wire_fd, plain_fd;
	gnutls_session_t session;
	gnutls_certificate_credentials_t no_certificates; /* optional */
	struct bh_buf inbound, outbound;
};

static uint8_t key[32];
static gnutls_priority_t priorities;
static gnutls_psk_client_credentials_t client_credentials;
static gnutls_psk_server_credentials_t server_credentials;

static int give_key(gnutls_session_t session, const char *identity, gnutls_datum_t *out)
{
	*out = (gnutls_datum_t){ gnutls_malloc(sizeof(key)), sizeof(key) };
	if (!out->data)
		return -1;
	memcpy(out->data, key, sizeof(key));
	return 0;
}

int link_set_secret(const char *secret, struct bh_err *err)
{
	int code = gnutls_hash_fast(GNUTLS_DIG_SHA256, secret, strlen(secret), key)
		?: gnutls_priority_init(&priorities, PRIORITIES, NULL)
		?: gnutls_psk_allocate_server_credentials(&server_credentials)
		?: gnutls_psk_allocate_client_credentials(&client_credentials)
		?: gnutls_psk_set_client_credentials(client_credentials, IDENTITY, &(gnutls_datum_t){ key, sizeof(key) }, GNUTLS_PSK_KEY_RAW);

	if (code < 0)
		return bh_refuse(err, EIO, "set up TLS between replicas: %s",
				 gnutls_strerror(code));
	gnutls_psk_set_server_credentials_function(server_credentials, give_key);
	return 0;
}

static void link_free(struct link *link)
{
	if (!link)
		return;
	if (link->session)
		gnutls_deinit(link->session);
	if (link->no_certificates)
		gnutls_certificate_free_credentials(link->no_certificates);
	bh_closep(&link->wire_fd);
	bh_closep(&link->plain_fd);
	bh_buf_free(&link->inbound);
	bh_buf_free(&link->outbound);
	free(link);
}
BH_DEFINE_AUTO(struct link *, link_free)

/* Each does the next step of one direction, and returns false at its end. */

static bool carry_in(struct link *link)
{
	struct bh_buf *queue = &link->inbound;
	ssize_t size;

	if (queue->size == 0) {
		size = gnutls_record_recv(link->session, bh_buf_reserve(queue, RECORD_SIZE),
					  RECORD_SIZE);
		if (size <= 0)
			return size == GNUTLS_E_AGAIN || size == GNUTLS_E_INTERRUPTED;
		bh_buf_commit(queue, size);
	}
	size = bh_send(link->plain_fd, queue->data, queue->size, NULL, MSG_DONTWAIT);
	if (size != -EAGAIN) /* a side that takes no more may still have something to say */
		bh_buf_consume(queue, size < 0 ? queue->size : (size_t)size);
	return true;
}

static bool carry_out(struct link *link)
{
	struct bh_buf *queue = &link->outbound;
	ssize_t size;

	if (queue->size == 0) {
		size = bh_receive(link->plain_fd, bh_buf_reserve(queue, RECORD_SIZE), RECORD_SIZE,
				  NULL, MSG_DONTWAIT);
		if (size <= 0)
			return size == -EAGAIN;
		bh_buf_commit(queue, size);
	}
	size = gnutls_record_send(link->session, queue->data, queue->size);
	if (size != GNUTLS_E_AGAIN && size != GNUTLS_E_INTERRUPTED)
		bh_buf_consume(queue, size < 0 ? queue->size : (size_t)size);
	return true;
}

/* Closing a socket that has unread bytes would throw away those that it has yet to send. */
static void linger(int fd)
{
	int64_t deadline_ms = bh_deadline_ms(LINGER_MS);
	char unread[RECORD_SIZE];

	shutdown(fd, SHUT_WR);
	while (bh_left_ms(deadline_ms) > 0 && bh_wait_fd(fd, POLLIN, bh_left_ms(deadline_ms)) > 0 &&
	       bh_receive(fd, unread, sizeof(unread), NULL, MSG_DONTWAIT) > 0)
		continue;
}

static struct pollfd awaited(int from_fd, int to_fd, const struct bh_buf *queue)
{
	return queue->size > 0 ? (struct pollfd){ to_fd, POLLOUT }
			       : (struct pollfd){ from_fd, POLLIN };
}

static void *carry(void *argument)
{
	bh_auto(link_freep) struct link *link = argument;

	for (;;) {
		struct pollfd watched[] = { awaited(link->wire_fd, link->plain_fd, &link->inbound),
					    awaited(link->plain_fd, link->wire_fd,
						    &link->outbound) };
		bool is_quiet = link->inbound.size == 0 && link->outbound.size == 0;

		if (TEMP_FAILURE_RETRY(
			    poll(watched, 2, is_quiet ? BH_FOREVER : STALL_TIMEOUT_MS)) <= 0 ||
		    (watched[0].revents && !carry_in(link)))
			return NULL;
		if (watched[1].revents && !carry_out(link))
			break;
	}
	linger(link->wire_fd);
	return NULL;
}

static int start_session(struct link *link, unsigned side)
{
	int code = gnutls_init(&link->session,
			       side | GNUTLS_NONBLOCK | GNUTLS_NO_SIGNAL | GNUTLS_NO_TICKETS);

	if (code == 0)
		gnutls_transport_set_int(link->session, link->wire_fd);
	return code;
}

/* Returns 0, or the library's code. */
static int shake_hands(struct link *link, int64_t deadline_ms)
{
	int code = gnutls_handshake(link->session);

	while (code < 0 && !gnutls_error_is_fatal(code)) {
		if (bh_left_ms(deadline_ms) == 0 ||
		    bh_wait_fd(link->wire_fd,
			       gnutls_record_get_direction(link->session) ? POLLOUT : POLLIN,
			       bh_left_ms(deadline_ms)) < 0)
			return GNUTLS_E_TIMEDOUT;
		code = gnutls_handshake(link->session);
	}
	return code;
}

/* Takes the link if it succeeds, and returns the socket for the plain bytes. */
static int start_carrying(struct link **link, struct bh_err *err)
{
	bh_auto(bh_fds_close) struct bh_fds pair = { 2, { -1, -1 } };

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair.fd) < 0)
		return bh_fail(err, errno, "make a socket");
	(*link)->plain_fd = bh_take_fd(&pair.fd[1]);
	if (bh_thread_start(NULL, carry, *link, err) < 0)
		return bh_err_result(err);
	*link = NULL;
	return bh_take_fd(&pair.fd[0]);
}

static void tune(int fd)
{
	net_set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
	net_set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, PROBE_INTERVAL_S);
	net_set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, PROBE_INTERVAL_S);
	net_set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, PROBE_COUNT);
	net_set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
}

int link_open(int fd, bool is_server, int64_t deadline_ms, struct bh_err *err)
{
	void *credentials = is_server ? (void *)server_credentials : (void *)client_credentials;
	bh_auto(link_freep) struct link *link = bh_new(struct link);
	int code;

	*link = (struct link){ fd, -1 };
	tune(fd);
	code = start_session(link, is_server ? GNUTLS_SERVER : GNUTLS_CLIENT)
		       ?: gnutls_priority_set(link->session, priorities)
		       ?: gnutls_credentials_set(link->session, GNUTLS_CRD_PSK, credentials)
		       ?: shake_hands(link, deadline_ms);
	if (code == GNUTLS_E_TIMEDOUT)
		return bh_refuse(err, ETIMEDOUT, "it has not answered in time");
	if (code < 0 || gnutls_auth_get_type(link->session) != GNUTLS_CRD_PSK)
		return bh_refuse(
			err, EPROTO,
			"TLS has failed: check its port in --peers, and its --peer-secret");
	return start_carrying(&link, err);
}

int link_open_unverified(int fd, int64_t deadline_ms, struct bh_err *err)
{
	bh_auto(link_freep) struct link *link = bh_new(struct link);
	int code;

	*link = (struct link){ fd, -1 };
	bh_set_nonblocking(fd, true);
	code = gnutls_certificate_allocate_credentials(&link->no_certificates)
		       ?: start_session(link, GNUTLS_CLIENT)
		       ?: gnutls_set_default_priority(link->session)
		       ?: gnutls_credentials_set(link->session, GNUTLS_CRD_CERTIFICATE,
						 link->no_certificates)
		       ?: shake_hands(link, deadline_ms);
	if (code < 0)
		return bh_refuse(err, EPROTO, "TLS has failed: %s", gnutls_strerror(code));
	return start_carrying(&link, err);
}
