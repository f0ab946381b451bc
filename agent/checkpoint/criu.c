#include "agent/checkpoint/criu.h"

#include <poll.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/utsname.h>

#include "agent/agent.h"
#include "base/alloc.h"
#include "base/file.h"
#include "base/log.h"
#include "base/message.h"
#include "base/process.h"

#define TOOLS_DIR AGENT_SHARE "/extras/criu"
#define WORK_DIR "/run/criu"
#define PROBES_PATH "/run/criu.kdat"
#define LOG_MAX_SIZE BH_MIB
#define RESPONSE_MAX_SIZE 4096
#define QUOTED_ERRORS_MAX 3
#define EXIT_NOT_EXECUTED 127

#define LAST_PID_PATH "/proc/sys/kernel/ns_last_pid"
#define EARLY_PIDS "4096"

#define LOG_LEVEL_WARNING 2
#define LOG_LEVEL_DEBUG 4
#define FREEZE_TIMEOUT_S 120
#define DELETED_FILE_MAX_SIZE (256 * BH_MIB)

int criu_prepare(struct criu_run *run, const Agent__Image *image, struct bh_err *err)
{
	bh_auto(bh_freep) char *path = bh_format(AGENT_SHARE "%s", image->share_path);
	Criu__Options *options = run->options = bh_message_new(&criu__options__descriptor);

	if (access(TOOLS_DIR "/bin/criu", X_OK) < 0)
		return bh_refuse(
			err, ENOSYS,
			"the guest image was built without criu: build it on Debian, whose packages supply criu");
	if (bh_make_dirs(WORK_DIR, 0700, err) < 0)
		return bh_err_result(err);
	if (symlink(TOOLS_DIR "/bin", "/bin") < 0 && errno != EEXIST) /* tar wants /bin/sh */
		return bh_fail(err, errno, "create /bin");
	options->images_dir_fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	CRIU_SET(options, work_dir_fd, open(WORK_DIR, O_PATH | O_CLOEXEC));
	if (options->images_dir_fd < 0 || options->work_dir_fd < 0)
		return bh_fail(err, errno, "open the image in the guest");
	options->log_file = bh_format("%u.log", run->container);
	CRIU_SET(options, log_level,
		 bh_log_config.level == BH_LOG_DEBUG ? LOG_LEVEL_DEBUG : LOG_LEVEL_WARNING);
	CRIU_SET(options, tcp_established, image->features->tcp_established);
	CRIU_SET(options, tcp_close, image->features->tcp_close);
	CRIU_SET(options, file_locks, image->features->file_locks);
	CRIU_SET(options, shell_job, image->features->shell_job);
	CRIU_SET(options, ext_unix_sk, image->features->ext_unix_sk);
	/* With this method criu loads nftables at every restore, which takes long. */
	if (options->tcp_established)
		CRIU_SET(options, network_lock, CRIU__NETWORK_LOCK__NFTABLES);
	CRIU_SET(options, notify_scripts, true);
	CRIU_SET(options, orphan_pts_master, true);
	CRIU_SET(options, evasive_devices, true);
	CRIU_SET(options, timeout, FREEZE_TIMEOUT_S);
	CRIU_SET(options, ghost_limit, DELETED_FILE_MAX_SIZE);
	CRIU_SET(options, manage_cgroups_mode, CRIU__CGROUP_MODE__SOFT);
	return 0;
}

void criu_inherit_fd(struct criu_run *run, const char *key, int fd)
{
	Criu__InheritedFd *inherited = bh_message_new(&criu__inherited_fd__descriptor);
	Criu__Options *options = run->options;

	inherited->key = bh_strdup(key);
	inherited->fd = fd;
	options->inherit_fd =
		bh_realloc(options->inherit_fd, options->n_inherit_fd + 1, sizeof(void *));
	options->inherit_fd[options->n_inherit_fd++] = inherited;
}

void criu_skip_early_pids(void)
{
	bh_auto(bh_buf_free) struct bh_buf last = { 0 };
	struct bh_err ignored; /* a kernel without the setting cannot run criu */

	if (bh_read_file(AT_FDCWD, LAST_PID_PATH, BH_KIB, &last, &ignored) == 0 &&
	    strverscmp(bh_buf_text(&last), EARLY_PIDS) < 0)
		bh_write_setting(AT_FDCWD, LAST_PID_PATH, EARLY_PIDS, &ignored);
}

static _Noreturn void exec_criu(int socket_fd)
{
	static char *const environment[] = {
		"PATH=/bin",
		"GNUTLS_NO_IMPLICIT_INIT=1", /* it is only for a page server */
		"LD_LIBRARY_PATH=" TOOLS_DIR "/lib",
		NULL,
	};

	/* In a restore our stdio is the container's, and criu's libraries write to it. */
	for (int fd = open("/dev/null", O_RDWR | O_CLOEXEC), i = 0; i <= STDERR_FILENO; i++)
		dup2(fd, i);
	bh_reset_signals();
	signal(SIGXFSZ, SIG_IGN); /* see await_response */
	execve(TOOLS_DIR "/bin/criu",
	       (char *[]){ "criu", "swrk", bh_format("%d", dup(socket_fd)), NULL }, environment);
	_exit(EXIT_NOT_EXECUTED);
}

struct session {
	const struct criu_run *run;
	pid_t pid;
	int pidfd, socket_fd;
};

static int spawn(struct session *session, struct bh_err *err)
{
	bh_auto(bh_fds_close) struct bh_fds pair = { 0 };

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair.fd) < 0)
		return bh_fail(err, errno, "create a socket pair");
	pair.count = 2;
	session->pid = bh_clone(0, &session->pidfd);
	if (session->pid == 0)
		exec_criu(pair.fd[1]);
	if (session->pid < 0)
		return bh_fail(err, -session->pid, "start criu");
	session->socket_fd = bh_take_fd(&pair.fd[0]);
	return 0;
}

/*
 * Waits for criu's response, or for a cancellation. To cancel, it makes criu's next write fail,
 * after which criu puts the processes back as they were. Killing criu would leave them in the
 * middle of its parasite's code.
 */
static void await_response(const struct session *session)
{
	struct pollfd fds[] = { { session->socket_fd, POLLIN },
				{ session->run->cancel_fd, POLLRDHUP } };

	if (poll(fds, bh_countof(fds), -1) > 0 && fds[1].revents)
		prlimit(session->pid, RLIMIT_FSIZE, &(struct rlimit){ 0, RLIM_INFINITY }, NULL);
}

/* Sends a request, and returns the response, or NULL if criu has ended. */
static Criu__Response *exchange(const struct session *session, const Criu__Request *request,
				struct bh_fds *fds)
{
	bh_auto(bh_freep) uint8_t *packed = bh_alloc(1, criu__request__get_packed_size(request));
	uint8_t response[RESPONSE_MAX_SIZE];
	ssize_t size;

	if (bh_send(session->socket_fd, packed, criu__request__pack(request, packed), NULL, 0) < 0)
		return NULL;
	await_response(session);
	size = bh_receive(session->socket_fd, response, sizeof(response), fds, 0);
	return size > 0 ? criu__response__unpack(NULL, size, response) : NULL;
}

static char *log_path(uint32_t container)
{
	return bh_format(WORK_DIR "/%u.log", container);
}

static void read_log(uint32_t container, struct bh_buf *out)
{
	bh_auto(bh_freep) char *path = log_path(container);
	bh_auto(bh_closep) int fd = open(path, O_RDONLY | O_CLOEXEC);
	struct bh_err ignored;

	if (fd < 0)
		return;
	lseek(fd, -(off_t)LOG_MAX_SIZE, SEEK_END); /* fails, harmlessly, in a shorter one */
	bh_read_fd(fd, 2 * LOG_MAX_SIZE, out, &ignored);
}

void criu_take_log(uint32_t container, struct bh_buf *out)
{
	bh_auto(bh_freep) char *path = log_path(container);

	read_log(container, out);
	unlink(path);
}

/* Whether an error in criu's log is noise: a probe that found nothing, or the final "FAILED". */
static bool is_noise(const char *error)
{
	static const char *const prefixes[] = {
		"exited, status=",    "tun: Unable to create tun", "Dumping FAILED",
		"Pre-dumping FAILED", "Restoring FAILED",
	};

	for (size_t i = 0; i < bh_countof(prefixes); i++)
		if (bh_skip_prefix(error, prefixes[i]))
			return true;
	return false;
}

/* In the log an error reads "(00.01) Error (criu/sk-inet.c:191): REASON". */
void criu_summarize(const char *log, struct bh_buf *out)
{
	int count = 0;

	while (count < QUOTED_ERRORS_MAX && (log = strstr(log, "Error (")) &&
	       (log = strstr(log, "): "))) {
		log += strlen("): ");
		if (!is_noise(log))
			bh_buf_printf(out, "%s%.*s", count++ ? "; " : "", (int)strcspn(log, "\n"),
				      log);
	}
}

static int quote_failure(const struct criu_run *run, int status, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf log = { 0 }, reason = { 0 };

	read_log(run->container, &log);
	criu_summarize(bh_buf_text(&log), &reason);
	if (reason.size == 0)
		return bh_refuse(err, EIO, "criu failed with status %d, and gave no reason",
				 status);
	/* A connection that was reset fails here too, and needs the same option as an open one. */
	if (!run->options->tcp_established && strstr(bh_buf_text(&reason), "lock TCP connection"))
		bh_buf_printf(&reason, ": try --tcp-established");
	return bh_refuse(err, EIO, "criu failed: %s", bh_buf_text(&reason));
}

/* Runs one request to its end. Returns -EPROTO, with nothing in err, if criu itself failed. */
static pid_t run_request(const struct session *session, Criu__Type type, struct bh_err *err)
{
	const struct criu_run *run = session->run;
	Criu__Request request = CRIU__REQUEST__INIT;
	int refusal = 0;

	request.type = type;
	request.options = run->options;
	for (;;) {
		bh_auto(bh_fds_close) struct bh_fds fds = { .fd = { -1 } };
		bh_auto(bh_message_freep) Criu__Response *response =
			exchange(session, &request, &fds);

		if (!response || !response->success)
			return refusal ?: -EPROTO;
		if (response->type != CRIU__TYPE__NOTIFY)
			return response->restored ? response->restored->pid : 0;
		if (run->notified && response->notice && !refusal)
			refusal = run->notified(run, response->notice, &fds.fd[0], err);
		request.type = CRIU__TYPE__NOTIFY;
		request.options = NULL;
		CRIU_SET(&request, notify_success, refusal == 0);
	}
}

/*
 * Drops an image's pages from the cache: they are as large as the container, and are read only
 * once.
 */
static void drop_from_cache(int images_fd)
{
	bh_auto(bh_close_dirp) DIR *dir = bh_open_dir(images_fd, ".");
	struct dirent *entry;

	while (dir && (entry = bh_next_entry(dir))) {
		bh_auto(bh_closep) int fd = -1;

		if (bh_skip_prefix(entry->d_name, "pages-"))
			fd = openat(images_fd, entry->d_name, O_RDONLY | O_CLOEXEC);
		if (fd >= 0)
			posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
	}
}

/*
 * Returns the name under which an image keeps criu's probes of this build of the kernel. Probing
 * takes longer than restoring a small container. criu itself ignores another version's probes.
 */
static char *probes_name(void)
{
	struct utsname kernel;
	uint32_t hash = 0;

	uname(&kernel);
	for (const char *next = kernel.release; *next; next++)
		hash = hash * 31 + *next;
	for (const char *next = kernel.version; *next; next++)
		hash = hash * 31 + *next;
	return bh_format("probes-%08x", hash);
}

static void copy_probes(int from_fd, const char *from, int to_fd, const char *to)
{
	bh_auto(bh_buf_free) struct bh_buf probes = { 0 };
	struct bh_err ignored; /* criu then probes for itself */

	if (bh_read_file(from_fd, from, BH_MIB, &probes, &ignored) == 0)
		bh_replace_file(to_fd, to, probes.data, probes.size, 0600, &ignored);
}

void criu_save_probes(int images_fd)
{
	bh_auto(bh_freep) char *name = probes_name();

	copy_probes(AT_FDCWD, PROBES_PATH, images_fd, name);
}

void criu_load_probes(int images_fd)
{
	bh_auto(bh_freep) char *name = probes_name();

	copy_probes(images_fd, name, AT_FDCWD, PROBES_PATH);
}

pid_t criu_perform(const struct criu_run *run, Criu__Type type, struct bh_err *err)
{
	struct session session = { run };
	pid_t result;
	int status;

	if (spawn(&session, err) < 0)
		return bh_err_result(err);
	result = run_request(&session, type, err);
	close(session.socket_fd);
	status = bh_process_reap(session.pidfd);
	close(session.pidfd);
	drop_from_cache(run->options->images_dir_fd);
	return result == -EPROTO ? quote_failure(run, status, err) : result;
}
