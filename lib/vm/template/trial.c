#include "vm/template/trial.h"

#include <sched.h>
#include <sys/mount.h>

#include "base/alloc.h"
#include "base/buffer.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/message.h"
#include "base/namespace.h"
#include "base/path.h"
#include "guest/client.h"
#include "guest/clock_sync.h"
#include "json/json.h"
#include "oci/documents.h"
#include "oci/spec.h"
#include "protocol/agent.pb-c.h"

#define ROOT "/trial"
#define READ_BYTES (320 * BH_KIB) /* less than any program reads of itself */
#define STDIO_PORT 2

/* The only program that every guest has is its agent, which refuses to run twice and exits. */
static const char request_json[] =
	"{\"container\": 1, \"rootSharePath\": \"" ROOT "\","
	" \"stdio\": {\"stdinPort\": 2, \"stdoutPort\": 3, \"stderrPort\": 4},"
	" \"mounts\": [{\"spec\": {\"source\": \"/\", \"destination\": \"/guest\","
	"                          \"options\": [\"bind\"]}}],"
	" \"spec\": %s}";

struct trial {
	struct vm *vm;
	struct agent_client *agent;
	struct bh_fds stdio;
	int timeout_ms;
	bool unlisted;
};

static void trial_close(struct trial *trial)
{
	bh_fds_close(&trial->stdio);
	agent_client_free(trial->agent);
	vm_free(trial->vm);
}

/* Describes the container of `bulkhead spec`, in the form in which the agent takes it. */
static int describe_container(Agent__CreateRequest **out, struct bh_err *err)
{
	bh_auto(bh_freep) char *example = oci_example_json(false);
	bh_auto(bh_freep) char *json = bh_format(request_json, example);
	Agent__CreateRequest *request;
	Oci__Spec *spec;

	if (json_decode(json, strlen(json), &agent__create_request__descriptor, 0, out, err) < 0 ||
	    oci_spec_check((*out)->spec, err) < 0)
		return bh_err_result(err);
	request = *out;
	spec = request->spec;
	spec->process->terminal = false;
	free(spec->process->args[0]);
	spec->process->args[0] = bh_strdup("/guest/init");
	request->mounts = bh_realloc(request->mounts, 1 + spec->n_mounts, sizeof(void *));
	for (size_t i = 0; i < spec->n_mounts; i++) {
		Agent__Mount *mount = bh_message_new(&agent__mount__descriptor);

		mount->spec = spec->mounts[i];
		request->mounts[request->n_mounts++] = mount;
	}
	spec->n_mounts = 0;
	return 0;
}

/* Makes a large file for the agent to search for its HOME. That read stands for a program's. */
static int make_passwd(int root_fd, struct bh_err *err)
{
	bh_auto(bh_closep) int fd =
		openat(root_fd, "etc/passwd", O_WRONLY | O_CREAT | O_CLOEXEC, 0644);

	return fd < 0 || ftruncate(fd, READ_BYTES) < 0 ? bh_fail(err, errno, "make a root") : 0;
}

/* Makes the root a mount of its own in the share, as the file server expects of a container's. */
static int bind_root(void *vm, struct bh_err *err)
{
	if (setns(vm_mount_namespace_fd(vm), CLONE_NEWNS) < 0 ||
	    mount(ROOT, ROOT, NULL, MS_BIND, NULL) < 0)
		return bh_fail(err, errno, "mount a root");
	return 0;
}

static int make_root(struct vm *vm, struct bh_err *err)
{
	static const char *const folders[] = { "dev", "etc", "guest", "proc", "sys" };
	static const char *const links[] = { "guest/lib", "guest/lib64", "guest/usr" };
	bh_auto(bh_closep) int fd = bh_make_in_root(vm_share_fd(vm), ROOT, S_IFDIR, err);

	if (fd < 0)
		return fd;
	for (size_t i = 0; i < bh_countof(folders); i++)
		if (mkdirat(fd, folders[i], 0755) < 0)
			return bh_fail(err, errno, "make a root");
	for (size_t i = 0; i < bh_countof(links); i++)
		if (symlinkat(links[i], fd, links[i] + strlen("guest/")) < 0)
			return bh_fail(err, errno, "make a root");
	return make_passwd(fd, err) ?: namespace_run(bind_root, vm, err);
}

static int connect_stdio(struct trial *trial, struct bh_err *err)
{
	for (uint32_t i = 0; i < 3; i++) {
		int fd = vm_connect(trial->vm, STDIO_PORT + i, AGENT__PORT__PORT_STDIO, true, err);

		if (fd < 0)
			return fd;
		trial->stdio.fd[trial->stdio.count++] = fd;
	}
	return 0;
}

static int set_up(struct trial *trial, struct bh_err *err)
{
	const struct agent_client_config config = { .timeout_max_ms = trial->timeout_ms };
	Agent__SetupRequest setup = AGENT__SETUP_REQUEST__INIT;
	int fd = vm_connect_agent(trial->vm, err);
	uint8_t no_entropy[64] = { 0 };

	if (fd < 0)
		return fd;
	trial->agent = agent_client_new(fd, &config);
	setup.entropy = (ProtobufCBinaryData){ sizeof(no_entropy), no_entropy };
	if (agent_setup(trial->agent, &setup, trial->timeout_ms, err) < 0)
		return bh_wrap(err, "set up the guest");
	return 0;
}

static int run_container(struct trial *trial, struct bh_err *err)
{
	bh_auto(bh_message_freep) Agent__CreateRequest *create = NULL;
	bh_auto(bh_message_freep) Agent__Events *events = NULL;

	if (describe_container(&create, err) < 0 || make_root(trial->vm, err) < 0 ||
	    connect_stdio(trial, err) < 0)
		return bh_err_result(err);
	create->has_realtime_ns = true;
	create->realtime_ns = bh_clock_ns(CLOCK_REALTIME);
	if (agent_create(trial->agent, create, err) < 0 ||
	    agent_start(trial->agent, create->container, err) < 0 ||
	    agent_next_events(trial->agent, &events, err) < 0)
		return bh_wrap(err, "run a container");
	return 0;
}

/*
 * Lists the pages that a start needs. A template works without the list. If the guest has died, the
 * next call finds that out.
 */
static void list_pages(struct trial *trial, int pages_fd)
{
	struct bh_err err;

	if (run_container(trial, &err) == 0 && vm_list_pages(trial->vm, pages_fd, &err) == 0)
		return;
	bh_defang(err.text);
	bh_info("clones will fetch their pages one by one: %s", err.text);
	trial->unlisted = true;
}

static int try_clone(struct trial *trial, const struct vm_config *config,
		     const struct template_files *files, struct bh_err *err)
{
	int result;

	if (vm_spawn(config, files, &trial->vm, err) < 0)
		return bh_err_result(err);
	result = set_up(trial, err);
	if (result == 0 && config->engine == VM_ENGINE_KVM)
		list_pages(trial, files->pages_fd);
	result = result ?: clock_check_rate(trial->agent, err);
	return result == -ENOTCONN ? vm_explain_failure(trial->vm, err) : result;
}

/*
 * Tries a clone, on the kvm engine twice. KVM logs a page when it lets the guest write to it. For a
 * shared page that is at the first write, and for a private one at the first use of any kind. So
 * two runs give the two lists.
 */
int template_trial(const struct vm_config *config, const struct template_files *files,
		   int timeout_ms, struct bh_err *err)
{
	struct vm_config variant = *config;

	for (int run = 0; run < (config->engine == VM_ENGINE_KVM ? 2 : 1); run++) {
		bh_auto(trial_close) struct trial trial = { .timeout_ms = timeout_ms };

		variant.private_pages = run == 1;
		if (try_clone(&trial, &variant, files, err) < 0)
			return bh_err_result(err);
		if (trial.unlisted)
			break;
	}
	return 0;
}
