/* bulkhead serve and mcp: each reads its flags and becomes the broker, which has more libraries. */
#include <fcntl.h>
#include <sys/mman.h>

#include "access.h"
#include "base/alloc.h"
#include "base/file_io.h"
#include "base/log.h"
#include "base/message.h"
#include "commands.h"
#include "protocol/serve.pb-c.h"
#include "protocol/serve_launch.h"
#include "settings/programs.h"
#include "units.h"

#define DEFAULT_LISTEN "127.0.0.1:3000"
#define MCP_LISTEN "127.0.0.1:0" /* for the URLs of sandboxes' ports */
#define DEFAULT_MEMORY_MIB 1024
#define DEFAULT_CPU_MILLIS 2000
#define DEFAULT_PIDS 4096
#define DEFAULT_TIMEOUT_MAX "24h"
#define DEFAULT_RUNNING_MAX "256"
#define DEFAULT_SAVED_MAX "1024"
#define DEFAULT_READY "2"
#define QUOTA_MAX 1000000
#define READY_MAX 64

struct serve_args {
	struct access_args access;
	const char *listen, *keys, *certificate, *tls_key, *domain, *disk;
	const char *timeout_max, *running_max, *saved_max, *ready;
	const char *replica, *peers, *peer_secret;
	bool prepare, no_templates;
};

static void set_default_limits(Policy__Limits *limits)
{
	limits->memory_mib = limits->memory_mib ?: DEFAULT_MEMORY_MIB;
	limits->cpu_millis = limits->cpu_millis ?: DEFAULT_CPU_MILLIS;
	limits->pids = limits->pids ?: DEFAULT_PIDS;
	limits->has_memory_mib = limits->has_cpu_millis = limits->has_pids = true;
}

static int parse_quota(const char *flag, const char *text, uint32_t *out, struct bh_err *err)
{
	unsigned long value = strtoul(text, NULL, 10);

	if (!*text || text[strspn(text, "0123456789")] || value > QUOTA_MAX)
		return bh_refuse(err, EINVAL, "%s: \"%s\" is not a number from 0 to %d", flag, text,
				 QUOTA_MAX);
	*out = value;
	return 0;
}

static int parse_ready(const char *text, Serve__Config *config, struct bh_err *err)
{
	config->has_ready = true;
	if (parse_quota("--ready", text, &config->ready, err) < 0 || config->ready > READY_MAX)
		return bh_refuse(err, EINVAL, "--ready: \"%s\" is not a number from 0 to %d", text,
				 READY_MAX);
	return 0;
}

static int parse_timeout_max(const char *text, uint32_t *out, struct bh_err *err)
{
	int64_t ms = 0;

	if (units_parse_timeout(text, &ms, err) < 0)
		return bh_wrap(err, "--max-timeout");
	if (ms < 1000 || ms / 1000 > INT32_MAX)
		return bh_refuse(err, EINVAL, "--max-timeout: %s is out of range", text);
	*out = ms / 1000;
	return 0;
}

static int describe_replica(const struct serve_args *args, Serve__Config *config,
			    struct bh_err *err)
{
	if (!args->replica != !args->peers || !args->replica != !args->peer_secret)
		return bh_refuse(err, EINVAL, "give --replica, --peers and --peer-secret together");
	config->has_replica = args->replica != NULL;
	config->peers_path = bh_strdup(args->peers);
	config->peer_secret_path = bh_strdup(args->peer_secret);
	return parse_quota("--replica", args->replica ?: "0", &config->replica, err);
}

static int describe(const struct serve_args *args, Serve__Config *config, struct bh_err *err)
{
	if (!args->certificate != !args->tls_key)
		return bh_refuse(err, EINVAL, "give --tls-cert and --tls-key together");
	if (args->prepare && args->no_templates)
		return bh_refuse(err, EINVAL, "give either --prepare or --no-templates");
	config->prepares = args->prepare;
	config->without_templates = args->no_templates;
	config->listen = bh_strdup(config->for_mcp ? MCP_LISTEN : args->listen ?: DEFAULT_LISTEN);
	config->keys_path = bh_strdup(args->keys);
	config->certificate_path = bh_strdup(args->certificate);
	config->tls_key_path = bh_strdup(args->tls_key);
	config->domain = bh_strdup(args->domain);
	config->has_disk_bytes = true;
	if (describe_replica(args, config, err) < 0 ||
	    access_policy(&args->access, &config->policy, &config->policy_origin, err) < 0)
		return bh_err_result(err);
	set_default_limits(config->policy->limits);
	return access_parse_disk(args->disk, &config->disk_bytes, err)
		       ?: parse_timeout_max(args->timeout_max ?: DEFAULT_TIMEOUT_MAX, &config->timeout_max_s, err)
		       ?: parse_ready(args->ready ?: DEFAULT_READY, config, err)
		       ?: parse_quota("--max-running", args->running_max ?: DEFAULT_RUNNING_MAX, &config->running_max, err)
		       ?: parse_quota("--max-saved", args->saved_max ?: DEFAULT_SAVED_MAX, &config->saved_max, err);
}

static void pass_globals(const struct globals *globals, Serve__Config *config)
{
	config->settings_path = bh_strdup(globals->config);
	config->engine = bh_strdup(globals->engine);
	config->installed_policy = bh_strdup(globals->policy);
	config->systemd_cgroup = globals->systemd_cgroup;
	config->log_fd = bh_log_config.fd;
	config->log_level = bh_log_config.level;
	config->log_json = bh_log_config.json;
	fcntl(bh_log_config.fd, F_SETFD, 0);
}

static int become_broker(const struct cli_call *call, bool for_mcp, struct bh_err *err)
{
	bh_auto(bh_message_freep) Serve__Config *config =
		bh_message_new(&serve__config__descriptor);
	bh_auto(bh_closep) int fd = memfd_create("config", 0);
	bh_auto(bh_freep) char *number = bh_format("%d", fd);
	bh_auto(bh_buf_free) struct bh_buf packed = { 0 };
	bh_auto(bh_freep) char *path = NULL;

	config->has_for_mcp = config->for_mcp = for_mcp;
	if (describe(call->args, config, err) < 0 || programs_find(SERVE_PROGRAM, &path, err) < 0)
		return bh_err_result(err);
	pass_globals(call->globals, config);
	bh_message_pack(config, &packed);
	if (bh_write_at(fd, packed.data, packed.size, 0, err) < 0)
		return bh_wrap(err, "pass the options on");
	execv(path, (char *[]){ SERVE_PROGRAM, number, NULL });
	return bh_fail(err, errno, "exec %s", path);
}

static int serve_run(const struct cli_call *call, struct bh_err *err)
{
	return become_broker(call, false, err);
}

static int mcp_run(const struct cli_call *call, struct bh_err *err)
{
	return become_broker(call, true, err);
}

/* clang-format off */
#define BROKER_OPTIONS \
	CLI_LIST("allow", 0, struct serve_args, access.allow, "HOST[:PORT]", \
		 "let sandboxes connect to a host, *.domain or address range"), \
	CLI_STRING("policy", 0, struct serve_args, access.policy, "FILE", \
		   "start from this policy, to which the flags add"), \
	CLI_STRING("audit", 0, struct serve_args, access.audit, "FILE", \
		   "append the audit log here"), \
	CLI_STRING("memory", 'm', struct serve_args, access.memory, "SIZE", \
		   "each sandbox's memory limit (default: 1g)"), \
	CLI_STRING("cpus", 0, struct serve_args, access.cpus, "N", "its CPU limit (default: 2)"), \
	CLI_STRING("pids", 0, struct serve_args, access.pids, "N", \
		   "its most processes and threads (default: 4096)"), \
	CLI_STRING("disk", 0, struct serve_args, disk, "SIZE", \
		   "the size of its disk (default: 16g)"), \
	CLI_FLAG("prepare", 0, struct serve_args, prepare, "build the templates, and exit"), \
	CLI_FLAG("no-templates", 0, struct serve_args, no_templates, \
		 "serve only pulled images and snapshots")
/* clang-format on */

static const struct cli_option serve_options[] = {
	CLI_STRING("listen", 0, struct serve_args, listen, "HOST:PORT",
		   "where to listen (default: " DEFAULT_LISTEN ")"),
	CLI_STRING("keys", 0, struct serve_args, keys, "FILE",
		   "the API keys, one on each line (default: make one)"),
	CLI_STRING("tls-cert", 0, struct serve_args, certificate, "FILE",
		   "serve TLS, with this chain of certificates"),
	CLI_STRING("tls-key", 0, struct serve_args, tls_key, "FILE", "the key of that certificate"),
	CLI_STRING("domain", 0, struct serve_args, domain, "NAME[:PORT]",
		   "what sandboxes' ports are named under (default: localhost)"),
	CLI_STRING("max-timeout", 0, struct serve_args, timeout_max, "DURATION",
		   "the longest timeout that a request may set (default: " DEFAULT_TIMEOUT_MAX ")"),
	CLI_STRING("max-running", 0, struct serve_args, running_max, "N",
		   "the most running sandboxes of a key (default: " DEFAULT_RUNNING_MAX ")"),
	CLI_STRING("max-saved", 0, struct serve_args, saved_max, "N",
		   "the most paused ones and snapshots of a key (default: " DEFAULT_SAVED_MAX ")"),
	CLI_STRING("ready", 0, struct serve_args, ready, "N",
		   "how many sandboxes of a template to keep ready (default: " DEFAULT_READY ")"),
	CLI_STRING("replica", 0, struct serve_args, replica, "N",
		   "be the replica of this number among --peers"),
	CLI_STRING("peers", 0, struct serve_args, peers, "FILE",
		   "all replicas: a number and HOST:PORT on each line"),
	CLI_STRING("peer-secret", 0, struct serve_args, peer_secret, "FILE",
		   "the secret by which replicas know each other"),
	BROKER_OPTIONS,
	CLI_END,
};

const struct cli_command cmd_serve = {
	.name = "serve",
	.summary = "serve sandboxes over HTTP, to E2B's SDKs",
	.options = serve_options,
	.args_size = sizeof(struct serve_args),
	.own_wording = true,
	.run = serve_run,
};

static const struct cli_option mcp_options[] = {
	BROKER_OPTIONS,
	CLI_STRING("max-running", 0, struct serve_args, running_max, "N",
		   "the most sandboxes at once (default: " DEFAULT_RUNNING_MAX ")"),
	CLI_END,
};

const struct cli_command cmd_mcp = {
	.name = "mcp",
	.summary = "give sandboxes to an MCP client, on stdin and stdout",
	.options = mcp_options,
	.args_size = sizeof(struct serve_args),
	.own_wording = true,
	.run = mcp_run,
};
