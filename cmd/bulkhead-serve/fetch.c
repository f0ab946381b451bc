#include "fetch.h"

#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/file_io.h"
#include "base/process.h"
#include "base/spawn.h"
#include "builds.h"
#include "capacity.h"
#include "image/source.h"
#include "json/json.h"
#include "settings/programs.h"
#include "snapshots.h"

#define PREFIX "served/fetched/"
#define ARCHIVE_FILE "image.tar" /* these two are in the build's folder */
#define POLICY_FILE "policy.json"
#define SIZE_MAX_DEFAULT (16 * BH_GIB)
#define MESSAGES_MAX (64 * BH_KIB)
#define TIMEOUT_MIN 30
#define CHECK_INTERVAL_MS 200

/* It reads USER:PASSWORD, or nothing, and writes the image. */
static char fetch_script[] =
	"login=$(cat) && exec skopeo --insecure-policy copy --quiet --remove-signatures "
	"${login:+\"--src-creds=$login\"} --src-tls-verify=\"$2\" \"$1\" docker-archive:/dev/stdout";

/* Gives what skopeo takes for credentials, or nothing. */
static int spell_login(const Serve__Registry *registry, char **out, struct bh_err *err)
{
	if (!registry)
		*out = bh_strdup("");
	else if (bh_streq(registry->type, "registry") && registry->username && registry->password)
		*out = bh_format("%s:%s", registry->username, registry->password);
	else if (bh_streq(registry->type, "gcp") && registry->service_account_json)
		*out = bh_format("_json_key:%s", registry->service_account_json);
	else if (bh_streq(registry->type, "aws"))
		return bh_refuse(
			err, EINVAL,
			"bulkhead does not support fromAWSRegistry: use fromImage, with the username AWS and the password from aws ecr get-login-password");
	else
		return bh_refuse(
			err, EINVAL,
			"fromImageRegistry has the type \"registry\" with username and password, or \"gcp\" with serviceAccountJson");
	return 0;
}

int fetch_check(const Serve__Recipe *recipe, struct bh_err *err)
{
	bh_auto(bh_freep) char *source = image_source_for_skopeo(recipe->from_image);
	bh_auto(bh_freep) char *login = NULL;

	if (bh_streq(source, recipe->from_image) || strstr(recipe->from_image, ":/") ||
	    store_check_name(STORE_IMAGE, recipe->from_image, err) < 0)
		return bh_refuse(
			err, EINVAL,
			"fromImage: \"%.255s\" is not the name of an image in a registry, such as debian:12",
			recipe->from_image);
	return spell_login(recipe->from_image_registry, &login, err);
}

static const char *without_default_registry(const char *reference)
{
	const char *path = bh_skip_prefix(reference, "docker.io/") ?: reference;

	return bh_skip_prefix(path, "library/") ?: path;
}

/* The SDKs start from e2bdev/base unless they are told otherwise. */
int fetch_find(const char *reference, struct store_entry **out, struct bh_err *err)
{
	static const char *const prefixes[] = { "", "docker.io/", "docker.io/library/" };
	const char *name = without_default_registry(reference);
	int found = 0;

	for (size_t i = 0; i < bh_countof(prefixes) && found == 0; i++) {
		bh_auto(bh_freep) char *spelling = bh_format("%s%s", prefixes[i], name);

		found = snapshots_find_shared(spelling, out, err);
	}
	if (found == 0 && (bh_streq(name, "e2bdev/base") || bh_streq(name, "e2bdev/base:latest")))
		return snapshots_resolve("", "base", out, err) == 0;
	return found;
}

struct fetch {
	char *archive, *policy, *image, *workspace;
	int archive_fd, messages_fd;
	int64_t deadline_ms;
};

static void fetch_end(struct fetch *fetch)
{
	struct bh_err ignored;

	if (fetch->workspace)
		bh_remove_tree(AT_FDCWD, fetch->workspace, &ignored);
	unlink(fetch->archive);
	unlink(fetch->policy);
	free(fetch->archive);
	free(fetch->policy);
	free(fetch->image);
	free(fetch->workspace);
	bh_closep(&fetch->archive_fd);
	bh_closep(&fetch->messages_fd);
}

static uint64_t size_of(int fd)
{
	struct stat file = { 0 };

	fstat(fd, &file);
	return file.st_size;
}

static int check_bounds(const struct fetch *fetch, struct bh_err *err)
{
	uint64_t most = broker.config->disk_bytes ?: SIZE_MAX_DEFAULT;

	if (size_of(fetch->archive_fd) > most)
		return bh_refuse(err, EFBIG, "the image is larger than a disk's %" PRIu64 " MiB",
				 most / BH_MIB);
	if (capacity_check_host_transfer(err) < 0)
		return bh_err_result(err);
	if (bh_left_ms(fetch->deadline_ms) == 0 || size_of(fetch->messages_fd) > BH_MIB)
		return bh_refuse(err, ETIMEDOUT, "the image has not arrived in %d minutes",
				 TIMEOUT_MIN);
	return 0;
}

static void add_option(struct store_names *words, const char *option, const char *value)
{
	if (!value)
		return;
	bh_strings_add(&words->names, &words->count, option);
	bh_strings_add(&words->names, &words->count, value);
}

static int spell_command(char *const *args, struct store_names *words, struct bh_err *err)
{
	bh_auto(bh_freep) char *prefix = NULL, *program = NULL;

	if (programs_find_prefix(&prefix, err) < 0)
		return bh_err_result(err);
	program = bh_format("%s/bin/bulkhead", prefix);
	bh_strings_add(&words->names, &words->count, program);
	add_option(words, "--config", broker.host.settings_path);
	add_option(words, "--engine", broker.host.engine);
	add_option(words, "--policy", broker.host.policy);
	if (broker.host.systemd_cgroup)
		bh_strings_add(&words->names, &words->count, "--systemd-cgroup");
	for (; *args; args++)
		bh_strings_add(&words->names, &words->count, *args);
	bh_strings_add(&words->names, &words->count, NULL);
	return 0;
}

/* Runs bulkhead. The main thread reaps every child, so only what it leaves shows how that went. */
static int run(const struct fetch *fetch, char *const *args, int input_fd, int output_fd,
	       struct bh_err *err)
{
	bh_auto(store_names_free) struct store_names words = { 0 };
	const int fds[] = { input_fd, output_fd, fetch->messages_fd };
	bh_auto(bh_closep) int pidfd = -1;

	if (spell_command(args, &words, err) < 0 ||
	    bh_spawn_program(&(struct bh_program){ words.names[0], words.names, environ, fds,
						   bh_countof(fds), .new_session = true,
						   .dies_with_thread = true },
			     &pidfd, err) < 0)
		return broker_fault(err);
	while (bh_process_await(pidfd, CHECK_INTERVAL_MS) == -ETIMEDOUT) {
		if (check_bounds(fetch, err) < 0) {
			bh_process_signal(pidfd, SIGKILL);
			return bh_err_result(err);
		}
	}
	return check_bounds(fetch, err);
}

/* A secret could be the operator's password for the registry. */
static int write_policy(const char *path, struct bh_err *err)
{
	Policy__File policy = *broker.config->policy;
	bh_auto(bh_freep) char *text = NULL;

	policy.n_secrets = 0;
	policy.narrowing = NULL;
	text = json_encode(&policy, 0);
	return bh_replace_file(AT_FDCWD, path, text, strlen(text), 0600, err);
}

/* No guest may see the data folder, so its empty workspace is elsewhere. */
static int prepare(struct fetch *fetch, struct bh_err *err)
{
	bh_auto(bh_freep) char *folder =
		bh_format("%s/bulkhead-fetch-XXXXXX", getenv("TMPDIR") ?: "/tmp");

	if (!mkdtemp(folder))
		return bh_fail(err, errno, "make %s", folder);
	fetch->workspace = bh_take(&folder);
	fetch->archive_fd = open(fetch->archive, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	if (fetch->archive_fd < 0 ||
	    (fetch->messages_fd = memfd_create("messages", MFD_CLOEXEC)) < 0)
		return bh_fail(err, errno, "make %s", fetch->archive);
	return write_policy(fetch->policy, err);
}

static int download(const struct fetch *fetch, const Serve__Recipe *recipe, struct bh_err *err)
{
	bh_auto(bh_freep) char *source = image_source_for_skopeo(recipe->from_image), *login = NULL;
	bh_auto(bh_closep) int login_fd = memfd_create("login", MFD_CLOEXEC);
	char *verifies = image_source_is_loopback(source) ? "false" : "true";

	if (spell_login(recipe->from_image_registry, &login, err) < 0 ||
	    bh_write_at(login_fd, login, strlen(login), 0, err) < 0)
		return broker_fault(err);
	return run(fetch,
		   (char *[]){ "do", "--workspace", fetch->workspace, "--undo-limit", "0",
			       "--policy", fetch->policy, "--", "sh", "-c", fetch_script, "sh",
			       source, verifies, NULL },
		   login_fd, fetch->archive_fd, err);
}

static int unpack(const struct fetch *fetch, struct bh_err *err)
{
	bh_auto(bh_freep) char *source = bh_format("docker-archive:%s", fetch->archive);

	if (size_of(fetch->archive_fd) == 0)
		return 0;
	return run(fetch,
		   (char *[]){ "image", "pull", "--quiet", "--name", fetch->image, source, NULL },
		   BH_FD_NULL, BH_FD_NULL, err);
}

/* They are for the tenant, so they leave out where the archive is. */
static void gather_messages(const struct fetch *fetch, struct bh_buf *out)
{
	bh_auto(bh_freep) char *text = bh_alloc(MESSAGES_MAX + 1, 1);
	const char *rest = text;

	if (pread(fetch->messages_fd, text, MESSAGES_MAX, 0) < 0)
		return;
	for (const char *path; (path = strstr(rest, fetch->archive));
	     rest = path + strlen(fetch->archive))
		bh_buf_printf(out, "%.*s" ARCHIVE_FILE, (int)(path - rest), rest);
	bh_buf_printf(out, "%s", rest);
}

int fetch_image(const char *owner, const Serve__Build *build, const Serve__Recipe *recipe,
		struct bh_buf *messages, struct store_entry **out, struct bh_err *err)
{
	bh_auto(fetch_end) struct fetch fetch = { builds_path(owner, build, ARCHIVE_FILE),
						  builds_path(owner, build, POLICY_FILE),
						  bh_format(PREFIX "%s", build->id),
						  .archive_fd = -1,
						  .messages_fd = -1,
						  bh_deadline_ms(TIMEOUT_MIN * INT64_C(60000)) };
	int result = prepare(&fetch, err) < 0 ? broker_fault(err)
					      : download(&fetch, recipe, err) ?: unpack(&fetch, err);

	gather_messages(&fetch, messages);
	if (result == 0 &&
	    store_get(broker.host.store, STORE_IMAGE, fetch.image, STORE_UNLOCKED, out, err) < 0)
		return bh_refuse(
			err, ENOENT,
			"the image \"%s\" could not be fetched: check its name and credentials, and that the server's --allow has its registry",
			recipe->from_image);
	return result;
}

void fetch_clean_up(const char *owner, const Serve__Build *build)
{
	bh_auto(bh_freep) char *archive = builds_path(owner, build, ARCHIVE_FILE);
	bh_auto(bh_freep) char *image = bh_format(PREFIX "%s", build->id);
	struct bh_err ignored; /* there is seldom one */

	unlink(archive);
	store_remove(broker.host.store, STORE_IMAGE, image, &ignored);
}
