/* Runs the gate: a jailed process in the sandbox's network namespace. It is not trusted. */
#include <fcntl.h>
#include <signal.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/log.h"
#include "base/process.h"
#include "base/spawn.h"
#include "jail/jail.h"
#include "network/internal.h"
#include "policy/headers.h"
#include "protocol/annex.h"
#include "protocol/gate_channel.h"

#define STEP_TIMEOUT_MS 60000
#define FD_PROGRAM GATE_FD_END /* in the child, until it execs */
#define RESOLVER_FILE_SIZE_MAX (16 * BH_MIB)

/*
 * Waits in the child for a byte, which the supervisor sends once it has begun to move the child
 * into the sandbox's cgroup, and then execs the gate. Only system calls are safe here.
 */
static _Noreturn void exec_gate(const int fds[static FD_PROGRAM + 1])
{
	bh_reset_signals();
	if (bh_install_fds(fds, FD_PROGRAM + 1) < 0 || fcntl(FD_PROGRAM, F_SETFD, FD_CLOEXEC) < 0 ||
	    read(GATE_FD_CONTROL, &(char){ 0 }, 1) != 1)
		_exit(1);
	execveat(FD_PROGRAM, "", (char *[]){ GATE_PROGRAM, NULL }, (char *[]){ NULL },
		 AT_EMPTY_PATH);
	_exit(1);
}

static int spawn(struct network *network, struct bh_err *err)
{
	const struct network_config *config = &network->config;
	struct net_gate *gate = &network->gate;
	int pair[2];
	pid_t pid;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
		return bh_fail(err, errno, "create a socket pair");
	gate->control.fd = pair[0];
	pid = bh_clone(JAIL_NAMESPACES & ~CLONE_NEWNET, &gate->pidfd);
	if (pid == 0)
		exec_gate((int[]){ BH_FD_NULL, BH_FD_NULL, BH_FD_NULL, pair[1], gate->streams.fd,
				   gate->program_fd });
	close(pair[1]);
	bh_closep(&gate->program_fd);
	bh_loop_close(network->loop, &gate->streams);
	if (pid < 0)
		return bh_fail(err, -pid, "clone");
	if (config->adopt && config->adopt(config->context, pid, err) < 0)
		return bh_err_result(err);
	bh_send(gate->control.fd, "", 1, NULL, 0);
	return 0;
}

static void make_printable(char *text)
{
	for (; text && *text; text++)
		if (*text < ' ' || *text > '~')
			*text = '?';
}

static int not_started(struct bh_err *err)
{
	return bh_refuse(err, EIO, GATE_PROGRAM " ended or hung as it started: see bulkhead check");
}

/* secret, if there is one, follows the step as a message of its own. */
static int send_step(struct net_gate *gate, const void *message, const uint8_t *secret,
		     struct bh_err *err)
{
	bh_auto(bh_message_freep) Gate__Outcome *outcome = NULL;

	if (gate_send_step(gate->control.fd, message, err) < 0)
		return bh_err_result(err);
	if (secret)
		bh_send(gate->control.fd, secret, GATE_SECRET_SIZE, NULL, MSG_DONTWAIT);
	bh_wait_fd(gate->control.fd, EPOLLIN, STEP_TIMEOUT_MS);
	outcome = gate_receive(gate->control.fd, &gate__outcome__descriptor);
	if (!outcome)
		return not_started(err);
	make_printable(outcome->error);
	return outcome->error ? bh_refuse(err, EIO, "%s", outcome->error) : 0;
}

static void add_key(struct net_gate *gate, const struct network_key *key, Gate__Rules *rules)
{
	if (key->salt) {
		rules->has_authority_salt = true;
		rules->authority_salt =
			(ProtobufCBinaryData){ GATE_SECRET_SIZE, (uint8_t *)key->salt };
		memcpy(gate->secret, key->secret, GATE_SECRET_SIZE);
	} else if (key->secret) {
		rules->has_authority_seed = true;
		rules->authority_seed =
			(ProtobufCBinaryData){ GATE_SECRET_SIZE, (uint8_t *)key->secret };
	}
}

static int receive_authority(struct net_gate *gate, struct bh_err *err)
{
	if (bh_wait_fd(gate->control.fd, EPOLLIN, STEP_TIMEOUT_MS) > 0)
		gate->authority = gate_receive_step(gate->control.fd, &gate__authority__descriptor);
	return gate->authority ? 0 : not_started(err);
}

static char *first_variable(const char *lower_case, const char *upper_case)
{
	char *value = getenv(lower_case);

	return value && value[0] ? value : getenv(upper_case);
}

static Gate__Proxies host_proxies(void)
{
	Gate__Proxies proxies = GATE__PROXIES__INIT;

	proxies.http = first_variable("http_proxy", "HTTP_PROXY");
	proxies.https = first_variable("https_proxy", "HTTPS_PROXY");
	proxies.exceptions = first_variable("no_proxy", "NO_PROXY");
	return proxies;
}

static int launch(struct network *network, const Gate__Rules *rules, struct bh_err *err)
{
	struct net_gate *gate = &network->gate;
	const uint8_t *secret = rules->has_authority_salt ? gate->secret : NULL;
	int result = spawn(network, err) ?: send_step(gate, rules, secret, err);

	explicit_bzero(gate->secret, sizeof(gate->secret));
	return result;
}

static int prepare_for_policy(struct network *network, struct bh_err *err)
{
	const struct network_config *config = &network->config;
	bool needs_authority = policy_needs_authority(config->policy);
	bh_auto(bh_buf_free) struct bh_buf packed = { 0 };
	Gate__Proxies proxies = host_proxies();
	Gate__Rules rules = GATE__RULES__INIT;
	int result = 0;

	policy_pack(config->policy, &packed);
	rules.has_policy = true;
	rules.policy = (ProtobufCBinaryData){ packed.size, packed.data };
	rules.trust_file = getenv("SSL_CERT_FILE");
	/* The variables describe the caller's network, and not one made for a container. */
	rules.proxies = config->origin == NETWORK_INHERITED ? &proxies : NULL;
	rules.has_is_trusted = rules.is_trusted =
		config->trusts_gate && policy_has_tenant(config->policy);
	if (needs_authority)
		add_key(&network->gate, &config->authority_key, &rules);
	if (needs_authority && !rules.is_trusted)
		result = launch(network, &rules, err) ?: receive_authority(&network->gate, err);
	else if (rules.is_trusted || policy_allows_nothing(config->policy))
		network->gate.rules = bh_message_copy(&rules);
	else
		result = launch(network, &rules, err);
	explicit_bzero(packed.data, packed.size);
	return result;
}

int net_gate_prepare(struct network *network, struct bh_err *err)
{
	bh_auto(bh_freep) char *path = bh_format("%s/" GATE_PROGRAM, network->config.libexec_dir);
	struct net_gate *gate = &network->gate;

	if (access(path, X_OK) < 0 || (gate->program_fd = open(path, O_PATH | O_CLOEXEC)) < 0)
		return bh_fail(err, errno, "run %s", path);
	gate->streams.fd = vm_listen(network->config.vm,
				     annex_port(network->config.annex, RELAY_PORT_EGRESS), err);
	if (gate->streams.fd < 0)
		return gate->streams.fd;
	gate->has_policy = policy_gates(network->config.policy);
	if (gate->has_policy)
		return prepare_for_policy(network, err);
	return launch(network, &(Gate__Rules)GATE__RULES__INIT, err);
}

static void on_event(struct bh_watch *watch, uint32_t events)
{
	struct network *network = bh_container_of(watch, struct network, gate.control);
	bh_auto(bh_message_freep) Gate__Event *event =
		gate_receive(watch->fd, &gate__event__descriptor);

	if (!event ||
	    !protobuf_c_enum_descriptor_get_value(&gate__event__kind__descriptor, event->kind)) {
		if (network->gate.pidfd >= 0) {
			bh_info(GATE_PROGRAM
				" has ended: the sandbox can open no more connections");
			bh_process_signal(network->gate.pidfd, SIGKILL);
		}
		bh_loop_close(network->loop, watch);
		return;
	}
	if (event->kind == GATE__EVENT__KIND__RULES_CHANGED) {
		network->gate.is_changing = false;
		return;
	}
	make_printable(event->name);
	make_printable(event->address);
	make_printable(event->reason);
	if (network->config.report)
		network->config.report(network->config.context, event);
}

/*
 * Reads the file that the spec mounts at path, or else the host's. The image's own is never used.
 */
static int read_resolver_file(const Oci__Spec *spec, const char *path, struct bh_buf *out,
			      struct bh_err *err)
{
	const char *source = path;

	for (size_t i = 0; i < spec->n_mounts; i++)
		if (bh_streq(spec->mounts[i]->destination, path) && spec->mounts[i]->source &&
		    spec->mounts[i]->source[0] == '/')
			source = spec->mounts[i]->source;
	if (bh_read_file(AT_FDCWD, source, RESOLVER_FILE_SIZE_MAX, out, err) < 0 &&
	    err->code != ENOENT)
		return bh_err_result(err);
	return 0;
}

static int begin_serving(struct network *network, const Gate__Resolver *resolver,
			 struct bh_err *err)
{
	struct net_gate *gate = &network->gate;

	if (send_step(gate, resolver, NULL, err) < 0)
		return bh_err_result(err);
	gate->control.ready = on_event;
	return bh_loop_add(network->loop, &gate->control, EPOLLIN, err);
}

/* Launches a dormant gate. If that fails, the guest's calls are refused from then on. */
static int wake(struct network *network, struct bh_err *err)
{
	bh_auto(bh_message_freep) Gate__Rules *rules = bh_take(&network->gate.rules);
	bh_auto(bh_message_freep) Gate__Resolver *resolver = bh_take(&network->gate.resolver);

	if (!rules ||
	    (launch(network, rules, err) == 0 && begin_serving(network, resolver, err) == 0))
		return 0;
	net_gate_stop(network);
	return bh_wrap(err, "start the gate");
}

static void tell_of_failure(const struct network_config *config, const struct bh_err *err)
{
	bh_auto(bh_freep) char *text =
		bh_format("the sandbox can reach nothing until it starts again: %s", err->text);

	bh_warn("%s", text);
	if (config->notify)
		config->notify(config->context, text);
}

/* The call stays in the socket, for the gate to take. */
static void on_first_call(struct bh_watch *watch, uint32_t events)
{
	struct network *network = bh_container_of(watch, struct network, gate.streams);
	struct bh_err err;

	if (events & EPOLLHUP) /* the VM has ended */
		net_gate_stop(network);
	else if (wake(network, &err) < 0)
		tell_of_failure(&network->config, &err);
}

int net_gate_start(struct network *network, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf resolv_conf = { 0 }, hosts = { 0 };
	const Oci__Spec *spec = network->config.spec;
	Gate__Resolver resolver = GATE__RESOLVER__INIT;
	struct net_gate *gate = &network->gate;

	if (gate->control.ready || gate->streams.ready)
		return 0;
	if (gate->has_policy &&
	    (read_resolver_file(spec, "/etc/resolv.conf", &resolv_conf, err) < 0 ||
	     read_resolver_file(spec, "/etc/hosts", &hosts, err) < 0))
		return bh_err_result(err);
	resolver.resolv_conf = (char *)resolv_conf.data;
	resolver.hosts = (char *)hosts.data;
	if (!gate->rules)
		return begin_serving(network, &resolver, err);
	gate->resolver = bh_message_copy(&resolver);
	gate->streams.ready = on_first_call;
	return bh_loop_add(network->loop, &gate->streams, EPOLLIN, err);
}

int net_gate_set_egress(struct network *network, const Policy__File *file, struct bh_err *err)
{
	int64_t deadline_ms = bh_deadline_ms(STEP_TIMEOUT_MS);
	struct net_gate *gate = &network->gate;

	if (!gate->has_policy)
		return bh_refuse(err, EINVAL, "the sandbox has no rules to change");
	if (net_gate_start(network, err) < 0 || wake(network, err) < 0)
		return bh_err_result(err);
	gate->is_changing = true;
	if (gate_send_step(gate->control.fd, file, err) == 0)
		while (gate->is_changing && gate->control.added && bh_left_ms(deadline_ms) > 0)
			if (bh_wait_fd(gate->control.fd, EPOLLIN, bh_left_ms(deadline_ms)) > 0)
				on_event(&gate->control, EPOLLIN);
	if (!gate->is_changing)
		return 0;
	net_gate_stop(network); /* it must not go on by the old rules */
	return bh_refuse(
		err, EIO,
		GATE_PROGRAM
		" does not answer, so the sandbox can reach nothing until it starts again");
}

void net_gate_stop(struct network *network)
{
	struct net_gate *gate = &network->gate;

	if (gate->pidfd >= 0) {
		bh_process_signal(gate->pidfd, SIGKILL);
		bh_process_reap(gate->pidfd);
		bh_closep(&gate->pidfd);
	}
	/* Its last decisions belong in the audit log too. */
	while (gate->control.added && bh_wait_fd(gate->control.fd, EPOLLIN, 0) > 0)
		on_event(&gate->control, EPOLLIN);
	bh_loop_close(network->loop, &gate->control);
	bh_loop_close(network->loop, &gate->streams);
	bh_closep(&gate->program_fd);
	bh_message_free(bh_take(&gate->rules));
	bh_message_free(bh_take(&gate->resolver));
}
