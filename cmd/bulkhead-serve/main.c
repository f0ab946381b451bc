/* bulkhead-serve: what `bulkhead serve` turns into. See broker.h. */
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <systemd/sd-daemon.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/log.h"
#include "base/process.h"
#include "base/spawn.h"
#include "builds.h"
#include "claims.h"
#include "front.h"
#include "life.h"
#include "mcp.h"
#include "peers.h"
#include "policy/file.h"
#include "preparer.h"
#include "protocol/serve_launch.h"
#include "shield.h"
#include "spares.h"
#include "templates.h"

#define CONFIG_SIZE_MAX (16 * BH_MIB)
#define RESTART_DELAY_MS 500

static struct front front;
static struct bh_loop *loop;
static struct ttrpc_server *server;

static int read_config(const char *number, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = (int)strtol(number, NULL, 10);
	bh_auto(bh_buf_free) struct bh_buf packed = { 0 };
	Serve__Config *config = NULL;

	if (fd > STDERR_FILENO && bh_read_fd(fd, CONFIG_SIZE_MAX, &packed, err) == 0)
		config = serve__config__unpack(NULL, packed.size, packed.data);
	if (!config)
		return bh_refuse(err, EINVAL,
				 SERVE_PROGRAM " is started by bulkhead serve, not by hand");
	bh_log_config =
		(struct bh_log_config){ config->log_fd, config->log_json, config->log_level };
	broker.config = config;
	return 0;
}

/* The lock lasts as long as we do. Any number of `bulkhead mcp` work beside its holder. */
static int claim_data_folder(const struct store *store, struct bh_err *err)
{
	int fd;

	mkdirat(store->fd, BROKER_FOLDER, 0700);
	fd = openat(store->fd, BROKER_FOLDER, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (fd < 0 || fchmod(fd, 0700) < 0)
		return bh_fail(err, errno, "open %s/" BROKER_FOLDER, store->path);
	if (!broker.config->for_mcp && flock(fd, LOCK_EX | LOCK_NB) < 0)
		return bh_refuse(
			err, EBUSY,
			"another bulkhead serve is using %s: stop it, or give this one a \"data_dir\" of its own",
			store->path);
	return claims_open(fd, err);
}

static int open_data_folder(struct bh_err *err)
{
	const Serve__Config *config = broker.config;
	struct store *store = NULL;

	if (settings_load(config->settings_path, config->engine, &broker.settings, err) < 0 ||
	    store_open(broker.settings->data_dir, &store, err) < 0)
		return bh_err_result(err);
	broker.host = (struct named_host){ store,
					   config->settings_path,
					   config->engine,
					   config->installed_policy,
					   config->systemd_cgroup,
					   config->for_mcp };
	return claim_data_folder(store, err);
}

/* Gathers the layers as a sandbox will, to show a mistake now and to give each log our events. */
static int open_policy(struct bh_err *err)
{
	Serve__Config *config = broker.config;
	const char *installed = config->installed_policy ?: broker.settings->policy;
	struct policy *policy = broker.policy = policy_new();
	uint32_t timeout_s;

	if (policy_add_denials(policy, err) < 0 ||
	    (installed && policy_add_installed(policy, installed, err) < 0))
		return bh_err_result(err);
	policy_add(policy, POLICY__ROLE__COMMAND_LINE, config->policy_origin,
		   bh_message_copy(config->policy));
	/* So a template's guest trusts the gate too, as every tenant's must. */
	config->policy->narrowing = bh_message_new(&policy__narrowing__descriptor);
	timeout_s = policy_limits(policy).timeout_s;
	config->timeout_max_s = bh_min(config->timeout_max_s, timeout_s ?: UINT32_MAX);
	return shield_begin(err)
		       ?: policy_read_secrets(policy, err)
		       ?: audit_open(policy, "", -1, &broker.audit, err);
}

static int load_keys(char **own_key, struct bh_err *err)
{
	bh_auto(bh_freep) char *path =
		bh_format("%s/" BROKER_FOLDER "/key", broker.host.store->path);

	if (broker.config->for_mcp)
		return mcp_make_key(own_key, err);
	if (broker.config->keys_path)
		return keys_load(broker.config->keys_path, &broker.keys, err);
	return keys_load_own(path, &broker.keys, own_key, err);
}

static void print_reach(const Policy__File *policy)
{
	printf("# Sandboxes can reach %s", policy->n_allow > 0 ? "only" : "nothing");
	for (size_t i = 0; i < policy->n_allow; i++)
		printf("%s %s", i > 0 ? "," : "", policy->allow[i]);
	puts(". That is set by --allow and --policy, and a request can only tighten it.\n"
	     "# --allow '*' gives E2B's open internet, and still keeps out this host and private ranges.");
}

/* A shell can read this as it is. */
static void print_greeting(const char *own_key)
{
	printf("# bulkhead serves sandboxes at %s.\n", front.url);
	print_reach(broker.config->policy);
	if (front.is_exposed)
		puts("# Keys cross the network in the clear: give --tls-cert and --tls-key.");
	printf("# To point an E2B SDK here, set these%s:\n",
	       own_key ? "" : ", and E2B_API_KEY to one of your keys");
	if (own_key)
		printf("export E2B_API_KEY=%s\n", own_key);
	printf("export E2B_DOMAIN=%s\n", front.config->domain);
	printf("export E2B_VOLUME_API_URL=%s\nexport E2B_SANDBOX_URL=%s\nexport E2B_API_URL=%s\n",
	       front.url, front.url, front.url);
	fflush(stdout);
	sd_notify(false, "READY=1");
}

static void restart_front(struct bh_timer *timer)
{
	struct bh_err err;

	if (!broker.config->for_mcp) /* any builds are then those of a server beside us */
		builds_abandon();
	if (front_start(&front, server, &err) < 0) {
		bh_error("start " FRONT_PROGRAM " again: %s", err.text);
		exit(EXIT_FAILURE);
	}
}

/* Supervisors are our children too, and nobody else waits for them. */
static void reap_children(void)
{
	static struct bh_timer restart = { restart_front };
	siginfo_t info = { 0 };

	while (waitid(P_ALL, 0, &info, WEXITED | WNOHANG) == 0 && info.si_pid != 0)
		info.si_pid = 0;
	if (front.pidfd < 0 || bh_process_await(front.pidfd, 0) < 0)
		return;
	bh_warn(FRONT_PROGRAM " has ended, and is started again");
	bh_closep(&front.pidfd);
	bh_timer_start(loop, &restart, RESTART_DELAY_MS);
}

static void on_signal(struct bh_watch *watch, uint32_t events)
{
	struct signalfd_siginfo info;

	if (read(watch->fd, &info, sizeof(info)) != sizeof(info))
		return;
	if (info.ssi_signo == SIGCHLD)
		reap_children();
	else
		bh_loop_quit(loop);
}

static int make_loop(struct bh_err *err)
{
	static struct bh_watch watch = { .ready = on_signal };
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGCHLD);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	watch.fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
	if (bh_loop_new(&loop, err) < 0 || bh_loop_add(loop, &watch, EPOLLIN, err) < 0)
		return bh_err_result(err);
	server = ttrpc_server_new(loop);
	ttrpc_server_register(server, &broker_service, NULL);
	return 0;
}

/* Pulled images can be served without them. */
static void offer_templates(void)
{
	struct bh_err err;

	if (!broker.config->without_templates && templates_prepare(&err) < 0)
		fprintf(stderr, "bulkhead: the templates are not ready: %s\n", err.text);
}

static int start_for_mcp(const char *key, struct bh_err *err)
{
	front.config->stdio_key = bh_strdup(key);
	if (preparer_start(err) < 0 || mcp_take_stdio(&front, err) < 0 || make_loop(err) < 0 ||
	    life_start(err) < 0 || shield_follow(err) < 0)
		return bh_err_result(err);
	return front_start(&front, server, err);
}

static int start(const char *config_fd, struct bh_err *err)
{
	bh_auto(bh_freep) char *own_key = NULL;
	enum vm_engine engine;

	if (read_config(config_fd, err) < 0 || open_data_folder(err) < 0 ||
	    load_keys(&own_key, err) < 0 || peers_start(err) < 0 || open_policy(err) < 0 ||
	    settings_choose_engine(broker.settings, &engine, err) < 0)
		return bh_err_result(err);
	if (broker.config->prepares)
		return templates_prepare(err);
	if (front_prepare(&front, err) < 0)
		return bh_err_result(err);
	if (broker.config->for_mcp)
		return start_for_mcp(own_key, err);
	offer_templates();
	if (make_loop(err) < 0 || life_start(err) < 0 || shield_follow(err) < 0 ||
	    spares_start(err) < 0)
		return bh_err_result(err);
	builds_abandon();
	if (front_start(&front, server, err) < 0)
		return bh_err_result(err);
	print_greeting(own_key);
	return 0;
}

/* Work that is under way is cut short as by a kill, which every step is built to outlive. */
int main(int argc, char **argv)
{
	struct bh_err err;

	signal(SIGPIPE, SIG_IGN);
	bh_raise_descriptor_limit();
	if (start(argc == 2 ? argv[1] : "", &err) < 0) {
		fprintf(stderr, "bulkhead: %s\n", err.text);
		_exit(EXIT_FAILURE);
	}
	if (broker.config->prepares)
		_exit(EXIT_SUCCESS);
	bh_loop_run(loop);
	bh_process_signal(front.pidfd, SIGKILL); /* so that the port is free when we have gone */
	bh_process_reap(front.pidfd);
	spares_stop();
	if (broker.config->for_mcp)
		mcp_remove_sandboxes();
	audit_end(broker.audit);
	_exit(EXIT_SUCCESS);
}
