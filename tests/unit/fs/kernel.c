#include "kernel.h"

#include <spawn.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/thread.h"

/* Private to our mount namespace. */
#define TOP "/mnt"
#define SHARE TOP "/share"

struct fs_server *server;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t answered = PTHREAD_COND_INITIALIZER;

static int must(int result, const char *what)
{
	if (result < 0) {
		perror(what);
		abort();
	}
	return result;
}

static void record_reply(struct reply *reply, size_t size)
{
	if (size > 0 && size != reply->header.len)
		abort();
	reply->size = size ? size - sizeof(reply->header) : 0;
	reply->error = size ? reply->header.error : 0;
}

static void finish(void *context, uint64_t token, size_t size)
{
	bh_guard(&lock);
	record_reply((struct reply *)(uintptr_t)token,
		     size); /* NOLINT(performance-no-int-to-ptr) */
	pthread_cond_broadcast(&answered);
}

int await_reply(struct reply *reply, int timeout_ms)
{
	int64_t deadline_ms = bh_deadline_ms(timeout_ms);
	bh_guard(&lock);

	while (reply->error == PARKED && bh_cond_wait(&answered, &lock, deadline_ms))
		continue;
	return reply->error;
}

bool host(const char *script)
{
	char *const argv[] = { "env", "-C", (SHARE), "sh", "-ec", (char *)script, NULL };
	pid_t pid;
	int status;

	return posix_spawn(&pid, "/usr/bin/env", NULL, NULL, argv, environ) == 0 &&
	       waitpid(pid, &status, 0) == pid && status == 0;
}

/* Its paths start from the root that its process had when it was opened. */
static int open_mountinfo(void)
{
	bh_auto(bh_closep) int root_fd = must(open("/", O_PATH | O_CLOEXEC), "open /");
	bh_auto(bh_closep) int proc_fd = must(open("/proc/self", O_PATH | O_CLOEXEC), "open /proc");
	int fd;

	must(chroot(SHARE), "chroot");
	fd = must(openat(proc_fd, "mountinfo", O_RDONLY | O_CLOEXEC), "open mountinfo");
	must(fchdir(root_fd) ?: chroot("."), "leave the share");
	return fd;
}

static void make_share(void)
{
	static bool isolated;

	if (!isolated)
		must(unshare(CLONE_NEWNS) ?: mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL),
		     "make a mount namespace (this test needs root)");
	isolated = true;
	must(mount("top", TOP, "tmpfs", 0, NULL) ?: mkdir(SHARE, 0755), TOP);
	must(mount("share", SHARE, "tmpfs", 0, "nr_inodes=0,size=64m"), SHARE);
	must(mkdir(TOP "/outside", 0755), "outside");
	must(bh_replace_file(AT_FDCWD, TOP "/outside/secret", "secret", 6, 0644,
			     &(struct bh_err){ 0 }),
	     "secret");
}

void kernel_mount(void)
{
	must(ask(FUSE_INIT, 0, ARGS(init, FUSE_KERNEL_VERSION, 41, .flags = UINT32_MAX))->error,
	     "init");
}

int kernel_start(void **unused)
{
	struct fs_config config = { .finish = finish };
	struct bh_err err;

	make_share();
	config.root_fd = must(open(SHARE, O_PATH | O_CLOEXEC), SHARE);
	config.proc_fds_fd = must(jail_open_own_fds(&err), "open /proc/self/fd");
	config.mountinfo_fd = open_mountinfo();
	must(fs_server_new(&config, &server, &err), "start the server");
	kernel_mount();
	return 0;
}

int kernel_stop(void **unused)
{
	(void)ask(FUSE_GETATTR, ROOT); /* to be root again */
	fs_server_free(bh_take(&server));
	must(chdir("/"), "leave /proc/self/fd");
	return must(umount2(TOP, MNT_DETACH), "unmount");
}

static struct iovec string_part(const char *text)
{
	return (struct iovec){ (void *)text, text ? strlen(text) + 1 : 0 };
}

struct reply *send_request(const struct request *request)
{
	static __thread struct reply replies[16];
	static __thread unsigned sent;
	struct reply *reply = &replies[sent++ % bh_countof(replies)];
	struct fuse_in_header header = { 0,
					 request->opcode,
					 sent,
					 request->node,
					 request->uid,
					 request->gid,
					 request->pid ?: 100 };
	const struct iovec in[] = {
		{ &header, sizeof(header) },
		{ (void *)request->args, request->args_size },
		string_part(request->name),
		string_part(request->name2),
		{ (void *)request->data, request->data_size },
	};
	const struct iovec out[] = {
		{ &reply->header, sizeof(reply->header) },
		{ reply->text, 7 },
		{ reply->text + 7, sizeof(reply->text) - 8 },
	};
	struct fs_buffers buffers = { in, bh_countof(in), out, bh_countof(out), (uintptr_t)reply };
	size_t size;

	for (size_t i = 0; i < bh_countof(in); i++)
		header.len += (uint32_t)in[i].iov_len;
	memset(reply, 0, sizeof(*reply));
	reply->error = PARKED;
	size = fs_server_handle(server, &buffers);
	if (size != FS_PARKED)
		record_reply(reply, size);
	return reply;
}

uint64_t walk(const char *path)
{
	bh_auto(bh_freep) char *copy = bh_strdup(path);
	uint64_t node = ROOT;

	for (char *rest = copy; node && rest;)
		node = ask(FUSE_LOOKUP, node, .name = strsep(&rest, "/"))->entry.nodeid;
	return node;
}

int forget(uint64_t node)
{
	return ask(FUSE_FORGET, node, ARGS(forget, UINT64_MAX))->error;
}

int open_node(uint64_t node, uint32_t flags, uint64_t *handle)
{
	struct reply *reply = ask(FUSE_OPEN, node, ARGS(open, flags));

	*handle = reply->opened.fh;
	return reply->error;
}

int release(uint64_t node, uint64_t handle)
{
	return ask(FUSE_RELEASE, node, ARGS(release, handle))->error;
}

int write_text(uint64_t node, uint64_t handle, const char *text)
{
	size_t size = strlen(text);

	return ask(FUSE_WRITE, node, ARGS(write, handle, 0, (uint32_t)size), .data = text,
		   .data_size = size)
		->error;
}

int move(uint64_t from_dir, const char *from, uint64_t to_dir, const char *to)
{
	return ask(FUSE_RENAME, from_dir, ARGS(rename, to_dir), from, to)->error;
}

const char *read_text(uint64_t node)
{
	struct reply *reply;
	uint64_t handle;

	if (open_node(node, O_RDONLY, &handle) < 0)
		return NULL;
	reply = ask(FUSE_READ, node, ARGS(read, handle, 0, 4096));
	release(node, handle);
	return reply->error ? NULL : reply->text;
}

size_t count_descriptors(void)
{
	bh_auto(bh_close_dirp) DIR *dir = bh_open_dir(AT_FDCWD, "/proc/self/fd");
	size_t count = 0;

	while (bh_next_entry(dir))
		count++;
	return count;
}
