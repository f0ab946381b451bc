/*
 * Runs of FUSE requests against a small share, between changes by the host. Nothing outside the
 * share, read-only, protected or held may change, and nothing hidden may be seen.
 */
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/wait.h>
#include <sys/xattr.h>

#include "base/alloc.h"
#include "base/file.h"
#include "fuzz.h"
#include "protocol/fs_locate.h"
#include "unit/fs/kernel.h"

#define WORK "/mnt/share/w"
#define KNOWN_MAX 32
/* A reset is slow, so most inputs only give back what they were given. */
#define INPUTS_PER_RESET 500
#define OPCODE_HOST 63
#define PARKED_MAX 65536

enum flags {
	PUT_ID = 1 << 0, /* the arguments start with the first handle, or: */
	PUT_NODE = 1 << 1,
	PUT_TARGET = 1 << 2,
	MISFRAME = 1 << 3, /* the input also chooses the header's length and the buffers' sizes */
	LENGTHEN = 1 << 4, /* the last name is too long */
};

static const char *const acl_restricts[] = { "/mnt", "/mnt/outside", "/mnt/outside/secret",
					     "/mnt/kept", "/mnt/kept/f" };
static struct timespec changed[bh_countof(acl_restricts)];

/* Ids are hard to guess, so an input picks among those that it was given. */
static struct {
	uint64_t node, handle;
} known[KNOWN_MAX];
static size_t known_count;
static uint64_t hidden_inode;

/* The server may write to these until it is reset. */
static struct reply *parked[PARKED_MAX];
static size_t parked_count;

/* A failure may depend on earlier inputs, so a replay cannot be trusted to show which it was. */
#define check(condition) ((condition) ? (void)0 : fail_check(#condition))

static void fail_check(const char *condition)
{
	perror(condition);
	abort();
}

static struct timespec change_time(const char *path)
{
	struct stat status;

	check(lstat(path, &status) == 0);
	return status.st_ctim;
}

static void protect_work(void)
{
	Policy__FileSet held = POLICY__FILE_SET__INIT, hidden = POLICY__FILE_SET__INIT;
	Policy__Tree tree = POLICY__TREE__INIT;
	char *refused_patterns[] = { "k", "g/**/h" };
	char *held_patterns[] = { "v", "a/b", ".git/config" }, *hidden_patterns[] = { "e/s" };

	held.patterns = held_patterns;
	held.n_patterns = bh_countof(held_patterns);
	hidden.patterns = hidden_patterns;
	hidden.n_patterns = bh_countof(hidden_patterns);
	tree.top = "/w";
	tree.host_top = "/host/w";
	tree.refused = refused_patterns;
	tree.n_refused = bh_countof(refused_patterns);
	tree.held = &held;
	tree.hidden = &hidden;
	fs_server_protect(server, &tree);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	kernel_start(NULL);
	check(host("mkdir ../kept ro; echo kept >../kept/f; mount --bind -o ro ../kept ro;"
		   "mkdir w; mount -t tmpfs -o size=4m,nr_inodes=999 none w"));
	protect_work();
	for (size_t i = 0; i < bh_countof(acl_restricts); i++)
		changed[i] = change_time(acl_restricts[i]);
	return 0;
}

static void learn(uint64_t node, uint64_t handle)
{
	if (node && known_count < KNOWN_MAX)
		known[known_count++] = (typeof(known[0])){ node, handle };
}

/* An input may rightly change the folder itself, and what is made in it would inherit from that. */
static void empty_work(void)
{
	char names[XATTR_LIST_MAX];
	ssize_t size = listxattr(WORK, names, sizeof(names));
	struct bh_err err;

	for (ssize_t at = 0; at < size; at += (ssize_t)strlen(names + at) + 1)
		check(removexattr(WORK, names + at) == 0);
	check(chown(WORK, 0, 0) == 0 && chmod(WORK, 01777) == 0);
	bh_remove_tree(AT_FDCWD, WORK, &err);
}

/* Takes the folder for a container's root, and returns the made-up directory that holds it. */
static uint64_t locate_work(void)
{
	static const char request[] = "\0\0\0\0/w";
	struct reply *reply = ask(FUSE_IOCTL, ROOT, ARGS(ioctl, .cmd = FS_LOCATE), .data = request,
				  .data_size = sizeof(request));
	const struct fs_locations *locations = (void *)(&reply->ioctl + 1);
	char made_up[32];

	check(reply->error == 0 && sscanf(locations->text + sizeof("/"), "/%31[^/]", made_up) == 1);
	return walk(made_up);
}

/* The host must keep these as they are: one is refused, two are held, and the last is hidden. */
static const char *const kept[] = { WORK "/k", WORK "/a/b", WORK "/e/v/f", WORK "/e/s" };

static void make_kept(void)
{
	check(mkdir(WORK "/a", 0755) == 0 && mkdir(WORK "/e", 0755) == 0 &&
	      mkdir(WORK "/e/v", 0755) == 0);
	for (size_t i = 0; i < bh_countof(kept); i++)
		check(mknod(kept[i], S_IFREG | 0644, 0) == 0);
}

static void begin(void)
{
	static const char *const paths[] = { "w",   "w/d",   "w/d/f", "w/d/l",	    "w/d/p",
					     "ro",  "ro/f",  "w/k",   "w/lock.mdb", "w/f-shm",
					     "w/a", "w/a/b", "w/e",   "w/e/v",	    "w/e/v/f" };
	uint64_t made_up;

	ask(FUSE_GETATTR, ROOT);
	empty_work();
	check(mkdir(WORK "/d", 0755) == 0 && mknod(WORK "/d/f", S_IFREG | 0644, 0) == 0 &&
	      mkfifo(WORK "/d/p", 0644) == 0 && symlink("/mnt/outside/secret", WORK "/d/l") == 0);
	make_kept();
	check(mknod(WORK "/lock.mdb", S_IFREG | 0644, 0) == 0 &&
	      mknod(WORK "/f-shm", S_IFREG | 0644, 0) == 0);
	known_count = 0;
	made_up = locate_work();
	for (size_t i = 0; i < bh_countof(paths); i++) {
		uint64_t node = walk(paths[i]), handle;

		open_node(node, i == 2 || i == 8 || i == 9 ? O_RDWR : O_RDONLY, &handle);
		learn(node, handle);
	}
	learn(made_up, 0);
}

static void put_id(uint8_t *args, size_t offset, uint64_t id)
{
	memcpy(args + offset, &id, sizeof(id));
}

/* In another process, since the server takes no notice of its own. It follows no symlink. */
static void change_on_host(uint8_t choice)
{
	static const char *const names[] = { "d", "f", "l", "n" };
	const char *name = names[choice % 4], *other = names[choice / 4 % 4];
	bh_auto(bh_closep) int dir_fd = open(choice & 16 ? WORK : WORK "/d", O_PATH | O_NOFOLLOW);
	const int flags = O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_NONBLOCK;
	const long calls[][5] = {
		{ SYS_openat, dir_fd, (long)name, flags, 0644 },
		{ SYS_mkdirat, dir_fd, (long)name, 0755 },
		{ SYS_unlinkat, dir_fd, (long)name, choice & 4 ? AT_REMOVEDIR : 0 },
		{ SYS_renameat, dir_fd, (long)name, dir_fd, (long)other },
	}, *call = calls[choice / 32 % 4];
	pid_t pid =
		vfork(); /* NOLINT(clang-analyzer-security.insecureAPI.vfork): fork is slow here */

	if (pid == 0) /* NOLINTNEXTLINE(clang-analyzer-unix.Vfork) */
		syscall(SYS_exit_group, syscall(call[0], call[1], call[2], call[3], call[4]));
	waitpid(pid, NULL, 0);
	ask(FUSE_GETATTR, ROOT); /* the background thread gets to run */
}

/* The request and the room for its reply are each cut in two. The caller frees the reply. */
static struct reply *send_cut(struct bh_buf *request, uint8_t cut, size_t room)
{
	bh_auto(bh_freep) uint8_t *bytes =
		memcpy(bh_alloc(request->size, 1), request->data, request->size);
	struct reply *reply = bh_new(struct reply);
	uint8_t *to = (uint8_t *)&reply->header;
	size_t in_cut = bh_min(cut, request->size), out_cut = bh_min(cut, room);
	const struct iovec in[] = { { bytes, in_cut }, { bytes + in_cut, request->size - in_cut } };
	const struct iovec out[] = { { to, out_cut }, { to + out_cut, room - out_cut } };
	size_t size;

	to[room] = 0xa5;
	size = fs_server_handle(server, &(struct fs_buffers){ in, 2, out, 2, (uintptr_t)reply });
	if (size == FS_PARKED) {
		check(parked_count < PARKED_MAX);
		parked[parked_count++] = reply;
		return NULL;
	}
	check(size <= room && to[room] == 0xa5 && (size == 0 || size == reply->header.len));
	reply->size = size > sizeof(reply->header) ? size - sizeof(reply->header) : 0;
	return reply;
}

static struct reply *send_framed(struct fuse_in_header header, const uint8_t *args, size_t size,
				 uint8_t flags, struct bh_reader *input)
{
	bh_auto(bh_buf_free) struct bh_buf request = { 0 };
	size_t room = sizeof(((struct reply *)0)->text);

	bh_buf_append(&request, &header, sizeof(header));
	bh_buf_append(&request, args, size);
	if (flags & LENGTHEN) {
		bh_buf_printf(&request, "%0*d", size % 2 ? NAME_MAX : PATH_MAX, 0);
		bh_buf_append(&request, "", 1);
	}
	header.len = flags & MISFRAME ? (uint32_t)(int8_t)bh_read_u8(input) : request.size;
	memcpy(request.data, &header, sizeof(header));
	if (!(flags & MISFRAME))
		return send_cut(&request, 23, room);
	request.size -= bh_read_u8(input) % request.size;
	room = bh_read_le16(input) % room;
	return send_cut(&request, bh_read_u8(input), room);
}

static void send_one(struct bh_reader *input)
{
	uint32_t opcode = bh_read_u8(input) % 64;
	uint8_t flags = bh_read_u8(input);
	const typeof(known[0]) *first = &known[bh_read_u8(input) % known_count];
	const typeof(known[0]) *second = &known[bh_read_u8(input) % known_count];
	uint8_t size = bh_read_u8(input), args[UINT8_MAX] = { 0 };
	uint32_t id = flags >> 6 ? FS_FEED_GID_REPLAY + (flags >> 7) : flags >> 5;
	uint64_t node = opcode == FUSE_IOCTL && !(flags & PUT_ID) ? ROOT : first->node;
	bh_auto(bh_freep) struct reply *reply = NULL;

	if (opcode == OPCODE_HOST) {
		change_on_host(flags);
		return;
	}
	bh_read(input, args, bh_min(size, input->left));
	if (flags & PUT_ID)
		put_id(args, 0, flags & PUT_NODE ? second->node : first->handle);
	if (flags & PUT_TARGET) {
		put_id(args, offsetof(struct fuse_copy_file_range_in, nodeid_out), second->node);
		put_id(args, offsetof(struct fuse_copy_file_range_in, fh_out), second->handle);
	}
	reply = send_framed((struct fuse_in_header){ 0, opcode, 1, node, id, id, 100 }, args, size,
			    flags, input);
	if (!reply || reply->header.error)
		return;
	check(opcode != FUSE_LOOKUP || reply->entry.attr.ino != hidden_inode);
	if (opcode == FUSE_OPEN)
		learn(first->node, reply->opened.fh);
	else if (reply->size >= sizeof(reply->entry))
		learn(reply->entry.nodeid, reply->created.fh);
}

static bool same_time(struct timespec a, struct timespec b)
{
	return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

static void end(void)
{
	static unsigned inputs;
	struct statfs room;

	for (size_t i = 0; i < known_count; i++)
		release(known[i].node, known[i].handle);
	for (size_t i = 0; i < known_count; i++)
		forget(known[i].node);
	/* Handles that were not given back keep their inodes. */
	check(statfs(WORK, &room) == 0);
	if (++inputs % INPUTS_PER_RESET == 0 || room.f_ffree < room.f_files / 2) {
		fs_server_reset(server);
		while (parked_count > 0)
			free(parked[--parked_count]);
		kernel_mount();
	}
	for (size_t i = 0; i < bh_countof(acl_restricts); i++)
		check(same_time(change_time(acl_restricts[i]), changed[i]));
}

static void check_kept(const char *path, const struct stat *before)
{
	struct stat after;

	check(lstat(path, &after) == 0 && after.st_ino == before->st_ino);
	check(after.st_mode == before->st_mode && after.st_uid == 0 && after.st_gid == 0 &&
	      after.st_size == 0 && after.st_nlink == 1 &&
	      same_time(after.st_mtim, before->st_mtim));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct bh_reader input = { .next = data, .left = size };
	struct stat before[bh_countof(kept)];

	begin();
	for (size_t i = 0; i < bh_countof(kept); i++)
		check(lstat(kept[i], &before[i]) == 0);
	hidden_inode = before[bh_countof(kept) - 1].st_ino;
	while (input.left > 0 && !input.overrun)
		send_one(&input);
	end();
	for (size_t i = 0; i < bh_countof(kept); i++)
		check_kept(kept[i], &before[i]);
	check(access(WORK "/v", F_OK) < 0 && access(WORK "/e/v/n", F_OK) < 0);
	return 0;
}
