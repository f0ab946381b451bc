#include "peers.h"

#include <netdb.h>
#include <poll.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "peers_file.h"
#include "protocol/serve_launch.h"
#include "rules.h"
#include "table.h"

#define FILE_SIZE_MAX BH_MIB
#define ADDRESSES_MAX 4

struct addresses {
	struct net_endpoint items[ADDRESSES_MAX];
	size_t count;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct peers peers; /* as the file last made sense */

static int load(struct bh_err *err)
{
	const Serve__Config *config = broker.config;
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };
	bh_auto(peers_free) struct peers fresh = { 0 };

	if (bh_read_file(AT_FDCWD, config->peers_path, FILE_SIZE_MAX, &text, err) < 0)
		return bh_wrap(err, "--peers");
	if (peers_parse(&text, &fresh, err) < 0)
		return bh_wrap(err, "--peers %s", config->peers_path);
	if (!peers_find(&fresh, config->replica))
		return bh_refuse(err, EINVAL, "--peers %s: add a line for this replica, number %u",
				 config->peers_path, config->replica);
	peers_free(&peers);
	peers = fresh;
	fresh = (struct peers){ 0 };
	return 0;
}

/* Peers change with no restart, since a container's would end its guests. Needs the lock. */
static void reload(void)
{
	static bool has_warned;
	struct bh_err err;
	bool failed = broker.config->has_replica && load(&err) < 0;

	if (failed && !has_warned)
		bh_warn("%s; the earlier peers stay", err.text);
	has_warned = failed;
}

static int resolve(const struct peer *peer, struct addresses *out, struct bh_err *err)
{
	struct addrinfo *found;
	int code = getaddrinfo(peer->host, NULL, &(struct addrinfo){ .ai_socktype = SOCK_STREAM },
			       &found);

	if (code)
		return bh_refuse(err, EHOSTUNREACH, "its name has no address");
	for (const struct addrinfo *each = found; each && out->count < ADDRESSES_MAX;
	     each = each->ai_next) {
		out->items[out->count] = net_endpoint_from_sockaddr(each->ai_addr);
		out->items[out->count++].port = peer->port;
	}
	freeaddrinfo(found);
	return 0;
}

static void shield(Policy__File *policy, const struct net_endpoint *endpoint)
{
	struct policy_address address = policy_address_from(AF_INET6, &endpoint->address);

	rules_shield(policy, &address);
}

int peers_start(struct bh_err *err)
{
	if (!broker.config->has_replica)
		return 0;
	if (!broker.config->keys_path)
		return bh_refuse(err, EINVAL, "replicas must share their keys: give --keys");
	if (load(err) < 0)
		return bh_err_result(err);
	keys_name_replica(broker.config->replica);
	for (size_t i = 0; i < peers.count; i++) {
		struct addresses addresses = { 0 };

		resolve(&peers.items[i], &addresses, err); /* it may not exist yet */
		while (addresses.count > 0)
			shield(broker.config->policy, &addresses.items[--addresses.count]);
	}
	return 0;
}

int peers_listen(struct net_endpoint endpoint, Serve__FrontConfig *front, int *fd,
		 struct bh_err *err)
{
	const Serve__Config *config = broker.config;
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };

	if (bh_read_file(AT_FDCWD, config->peer_secret_path, FILE_SIZE_MAX, &text, err) < 0)
		return bh_wrap(err, "--peer-secret");
	if (peers_parse_secret(&text, &front->peer_secret, err) < 0)
		return bh_wrap(err, "--peer-secret %s", config->peer_secret_path);
	if (keys_find(&broker.keys, front->peer_secret))
		return bh_refuse(
			err, EINVAL,
			"--peer-secret %s is a tenant's key too: make another with `openssl rand -hex 32`",
			config->peer_secret_path);
	front->has_replica = true;
	front->replica = config->replica;
	endpoint.port = peers_find(&peers, config->replica)->port;
	*fd = net_listen(&endpoint);
	if (*fd < 0)
		return bh_fail(err, -*fd, "--peers %s: replica %u needs port %u to itself",
			       config->peers_path, config->replica, endpoint.port);
	return 0;
}

int peers_list(struct ttrpc_call *call, const void *unused, struct bh_err *err)
{
	Serve__Replicas reply = SERVE__REPLICAS__INIT;
	uint32_t numbers[SERVE_REPLICA_MAX + 1];
	bh_guard(&lock);

	reload();
	reply.numbers = numbers;
	for (size_t i = 0; i < peers.count; i++)
		numbers[reply.n_numbers++] = peers.items[i].number;
	return ttrpc_reply(call, &reply);
}

static int look_up(uint32_t number, struct peer *out, struct bh_err *err)
{
	const struct peer *peer;
	bh_guard(&lock);

	reload();
	peer = peers_find(&peers, number);
	if (!peer)
		return bh_refuse(err, EHOSTUNREACH, "it is not among this replica's peers");
	*out = *peer;
	return 0;
}

/* The rules of sandboxes are set at the start, so a peer that came later may lie open to them. */
static bool is_shielded(const struct net_endpoint *endpoint)
{
	bh_auto(bh_message_freep) Policy__File *policy = bh_message_copy(broker.config->policy);
	size_t count = policy->n_deny;

	shield(policy, endpoint);
	for (size_t i = 0; i < count && policy->n_deny > count; i++)
		if (bh_streq(policy->deny[i], policy->deny[count]))
			return true;
	return policy->n_deny == count;
}

/* Returns the socket. */
static int connect_to(const struct net_endpoint *endpoint, int timeout_ms, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = -1;
	int result;

	if (!is_shielded(endpoint))
		return bh_refuse(
			err, EHOSTUNREACH,
			"it has a new public address, which sandboxes could reach: restart replica %u",
			broker.config->replica);
	result = fd = net_dial(endpoint, SOCK_STREAM);
	if (result >= 0)
		result = bh_wait_fd(fd, POLLOUT, timeout_ms);
	if (result >= 0)
		result = net_connect_result(fd);
	if (result >= 0)
		return bh_take_fd(&fd);
	bh_err_set(err, -result, true, "connect");
	err->code = EHOSTUNREACH;
	return bh_err_result(err);
}

/* Errors reach tenants, so they hold no name or address. */
int peers_dial(struct ttrpc_call *call, const void *asked, struct bh_err *err)
{
	const struct bh_fds *lease = ttrpc_fds(call);
	struct addresses addresses = { 0 };
	bh_auto(bh_closep) int fd = -1;
	struct peer peer = { 0 };

	if (lease->count != 1)
		return bh_refuse(err, EINVAL, "DialPeer takes one socket");
	if (look_up(((const Serve__Peer *)asked)->number, &peer, err) < 0 ||
	    resolve(&peer, &addresses, err) < 0)
		return bh_err_result(err);
	for (size_t i = 0; i < addresses.count && fd < 0; i++)
		fd = connect_to(&addresses.items[i], SERVE_PEER_PATIENCE_MS / (int)addresses.count,
				err);
	if (fd < 0)
		return bh_err_result(err);
	if (bh_send(lease->fd[0], "", 1, &(struct bh_fds){ 1, { fd } }, MSG_DONTWAIT) < 0)
		return bh_refuse(err, EHOSTUNREACH, "the front has given up");
	return 0;
}

struct repetition {
	const char *owner;
	char *digest;
};

static bool repeats(struct served *served, void *context)
{
	const struct repetition *repetition = context;

	return bh_streq(served->tenancy->idempotency_digest, repetition->digest) &&
	       bh_streq(served->tenancy->owner, repetition->owner);
}

int peers_find_repeated(struct request *request, struct bh_err *err)
{
	const char *key = request->call->idempotency_key ?: "";
	bh_auto(bh_freep) char *digest = keys_digest(key, strlen(key));
	bh_auto(served_list_free) struct served_list found =
		table_select(repeats, &(struct repetition){ request->owner, digest });

	return found.count > 0 ? 0 : bh_refuse(err, ENOENT, "this request is new here");
}
