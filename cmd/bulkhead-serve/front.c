#include "front.h"

#include <netdb.h>
#include <sys/mman.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/file_io.h"
#include "base/hostname.h"
#include "jail/jail.h"
#include "net/endpoint.h"
#include "peers.h"
#include "protocol/serve_launch.h"
#include "settings/programs.h"
#include "supervisor/client.h"

#define PEM_SIZE_MAX BH_MIB
#define REPORT_SIZE_MAX (4 * BH_KIB)
#define MCP_IDLE_S 3600 /* over HTTP, nothing else says that a client has gone */

static bool is_port(const char *text)
{
	return *text && !text[strspn(text, "0123456789")] && strtoul(text, NULL, 10) <= UINT16_MAX;
}

static int resolve(const char *text, struct net_endpoint *out, struct bh_err *err)
{
	const struct addrinfo hints = { .ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV };
	bh_auto(bh_freep) char *host = bh_strdup(text);
	char *colon = strrchr(host, ':');
	bool bracketed = colon && host[0] == '[' && colon[-1] == ']';
	struct addrinfo *found;
	int code;

	if (!colon || colon == host || !is_port(colon + 1))
		return bh_refuse(err, EINVAL,
				 "--listen %s: expected HOST:PORT, such as 0.0.0.0:3000", text);
	colon[-bracketed] = '\0';
	code = getaddrinfo(host + bracketed, colon + 1, &hints, &found);
	if (code)
		return bh_refuse(err, EINVAL, "--listen %s: %s", text, gai_strerror(code));
	*out = net_endpoint_from_sockaddr(found->ai_addr);
	freeaddrinfo(found);
	return 0;
}

static int check_domain(const char *domain, struct bh_err *err)
{
	const char *colon = strchrnul(domain, ':');
	char name[BH_HOSTNAME_SIZE];

	if (!bh_hostname_parse(domain, colon - domain, name) || (*colon && !is_port(colon + 1)))
		return bh_refuse(err, EINVAL, "--domain %s: expected NAME or NAME:PORT", domain);
	return 0;
}

static int read_pem(const char *path, char **out, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };

	if (!path)
		return 0;
	if (bh_read_file(AT_FDCWD, path, PEM_SIZE_MAX, &text, err) < 0)
		return bh_err_result(err);
	*out = bh_strdup(bh_buf_text(&text));
	return 0;
}

/* Every name under localhost is loopback, to browsers and to curl. */
static void name_front(struct front *front, const struct net_endpoint *endpoint)
{
	const Serve__Config *config = broker.config;
	int length = (int)(strrchr(config->listen, ':') - config->listen);
	bool is_any = bh_skip_prefix(config->listen, "0.0.0.0:") ||
		      bh_skip_prefix(config->listen, "[::]:");

	front->url = bh_format("%s://%.*s:%u", config->certificate_path ? "https" : "http",
			       is_any ? (int)strlen("localhost") : length,
			       is_any ? "localhost" : config->listen, endpoint->port);
	front->config->domain =
		bh_strdup(config->domain) ?: bh_format("localhost:%u", endpoint->port);
	front->config->url = bh_strdup(front->url);
	front->is_exposed = !config->certificate_path && !net_endpoint_is_loopback(endpoint);
}

int front_prepare(struct front *front, struct bh_err *err)
{
	const Serve__Config *config = broker.config;
	union net_sockaddr bound = { 0 };
	struct net_endpoint endpoint;

	front->config = bh_message_new(&serve__front_config__descriptor);
	if (resolve(config->listen, &endpoint, err) < 0 ||
	    (config->domain && check_domain(config->domain, err) < 0) ||
	    read_pem(config->certificate_path, &front->config->certificate, err) < 0 ||
	    read_pem(config->tls_key_path, &front->config->tls_key, err) < 0)
		return bh_err_result(err);
	front->listener_fd = net_listen(&endpoint);
	if (front->listener_fd < 0)
		return bh_fail(err, -front->listener_fd, "--listen %s", config->listen);
	if (getsockname(front->listener_fd, &bound.any, &(socklen_t){ sizeof(bound) }) < 0)
		return bh_fail(err, errno, "getsockname");
	endpoint = net_endpoint_from_sockaddr(&bound.any);
	name_front(front, &endpoint);
	front->config->has_idle_s = true;
	front->config->idle_s =
		bh_min(config->for_mcp ? UINT32_MAX : MCP_IDLE_S, config->timeout_max_s);
	front->peers_fd = front->mcp_input_fd = front->mcp_output_fd = BH_FD_NULL;
	return config->has_replica ? peers_listen(endpoint, front->config, &front->peers_fd, err)
				   : 0;
}

static int spawn(struct front *front, int report_fd, int broker_fd, struct bh_err *err)
{
	bh_auto(bh_closep) int config_fd = memfd_create("config", MFD_CLOEXEC), pidfd = -1;
	bh_auto(bh_buf_free) struct bh_buf packed = { 0 };
	bh_auto(bh_freep) char *path = NULL;
	const int fds[FRONT_FD_COUNT] = {
		BH_FD_NULL,	 report_fd,	      BH_FD_NULL,
		config_fd,	 front->listener_fd,  broker_fd,
		front->peers_fd, front->mcp_input_fd, front->mcp_output_fd
	};
	struct bh_program program = { .argv = (char *[]){ FRONT_PROGRAM, NULL },
				      .fds = fds,
				      .fd_count = FRONT_FD_COUNT,
				      .namespaces = JAIL_NAMESPACES,
				      .new_session = true };

	bh_message_pack(front->config, &packed);
	if (bh_write_at(config_fd, packed.data, packed.size, 0, err) < 0 ||
	    programs_find(FRONT_PROGRAM, &path, err) < 0)
		return bh_err_result(err);
	program.path = path;
	return supervisor_spawn_as_root(program, &pidfd, err) < 0 ? bh_err_result(err)
								  : bh_take_fd(&pidfd);
}

/* It has read nothing from the network before it reports. */
static int await_report(int fd, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf report = { 0 };

	if (bh_read_fd(fd, REPORT_SIZE_MAX, &report, err) < 0)
		return bh_err_result(err);
	if (bh_streq(bh_buf_text(&report), FRONT_READY))
		return 0;
	return bh_refuse(err, EINVAL, "%s",
			 report.size ? bh_buf_text(&report) : FRONT_PROGRAM " has crashed");
}

int front_start(struct front *front, struct ttrpc_server *server, struct bh_err *err)
{
	bh_auto(bh_fds_close) struct bh_fds report = { 2, { -1, -1 } }, pair = { 2, { -1, -1 } };

	if (pipe2(report.fd, O_CLOEXEC) < 0 ||
	    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair.fd) < 0)
		return bh_fail(err, errno, "make the front's sockets");
	front->pidfd = spawn(front, report.fd[1], pair.fd[1], err);
	bh_closep(&report.fd[1]);
	if (front->pidfd < 0 || await_report(report.fd[0], err) < 0)
		return bh_err_result(err);
	return ttrpc_server_serve(server, bh_take_fd(&pair.fd[0]), err);
}
