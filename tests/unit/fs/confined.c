/*
 * A hostile guest kernel reaches nothing outside the share, and changes nothing that is read-only.
 */
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "base/thread.h"
#include "kernel.h"
#include "unit.h"

static void assert_outside_untouched(void)
{
	assert_true(host(
		"test \"$(ls -A .. ../outside | xargs)\" = '..: outside share ../outside: secret';"
		"test \"$(cat ../outside/secret)\" = secret;"
		"test $(stat -c %a:%u:%h ../outside/secret) = 644:0:1"));
}

static void names_are_single_parts_and_never_dots(void **unused)
{
	static const char *const names[] = { "..",  ".", "",   "../outside",
					     "d/f", "/", "d/", "/mnt/outside" };
	uint64_t file;

	assert_true(host("mkdir d; touch d/f f"));
	file = walk("f");
	for (size_t i = 0; i < bh_countof(names); i++) {
		const char *name = names[i];
		const struct request requests[] = {
			{ FUSE_LOOKUP, ROOT, .name = name },
			{ FUSE_UNLINK, ROOT, .name = name },
			{ FUSE_RMDIR, ROOT, .name = name },
			{ FUSE_SYMLINK, ROOT, .name = name, "x" },
			{ FUSE_MKDIR, ROOT, ARGS(mkdir, 0755), name },
			{ FUSE_MKNOD, ROOT, ARGS(mknod, S_IFREG), name },
			{ FUSE_CREATE, ROOT, ARGS(create, O_RDWR), name },
			{ FUSE_LINK, ROOT, ARGS(link, file), name },
			{ FUSE_RENAME, ROOT, ARGS(rename, ROOT), name, "x" },
			{ FUSE_RENAME, ROOT, ARGS(rename, ROOT), "f", name },
		};

		for (size_t j = 0; j < bh_countof(requests); j++)
			assert_int_equal(send_request(&requests[j])->error, -EINVAL);
	}
	assert_outside_untouched();
}

static void no_request_follows_a_symlink(void **unused)
{
	uint64_t to_dir, to_file, handle;

	assert_true(host("ln -s ../outside d; ln -s ../outside/secret f; ln -s ../outside/new n"));
	to_dir = walk("d");
	to_file = walk("f");
	assert_int_equal(ask(FUSE_LOOKUP, to_dir, .name = "secret")->error, -ENOTDIR);
	assert_int_equal(ask(FUSE_READDIR, to_dir, ARGS(read, .size = 4096))->error, -ENOTDIR);
	assert_int_equal(ask(FUSE_MKDIR, to_dir, ARGS(mkdir, 0), "x")->error, -ENOTDIR);
	assert_int_equal(ask(FUSE_TMPFILE, to_dir, ARGS(create, O_RDWR), "/")->error, -ENOTDIR);
	assert_int_equal(ask(FUSE_FSYNCDIR, to_dir, ARGS(fsync, 0))->error, -ENOTDIR);
	assert_int_equal(open_node(to_file, O_RDWR | O_TRUNC, &handle), -EPERM);
	assert_int_equal(ask(FUSE_CREATE, ROOT, ARGS(create, O_RDWR | O_TRUNC), "f")->error,
			 -ESTALE);
	assert_int_equal(ask(FUSE_CREATE, ROOT, ARGS(create, O_RDWR), "n")->error, -ESTALE);
	assert_int_equal(ask(FUSE_SETATTR, to_file, ARGS(setattr, FATTR_SIZE))->error, -EINVAL);
	assert_int_equal(ask(FUSE_SETATTR, to_file, ARGS(setattr, FATTR_MODE))->error, -EOPNOTSUPP);
	assert_int_equal(ask(FUSE_SETXATTR, to_file, ARGS(setxattr, 0), "user.a")->error, -EPERM);

	/* These act on the link itself. */
	assert_int_equal(
		ask(FUSE_SETATTR, to_file, ARGS(setattr, FATTR_UID | FATTR_MTIME, .uid = 7))->error,
		0);
	assert_true(S_ISLNK(ask(FUSE_LINK, ROOT, ARGS(link, to_file), "g")->entry.attr.mode));
	assert_true(
		host("test $(stat -c %Y:%u f) = 0:7; test $(stat -c %Y ../outside/secret) != 0"));
	assert_outside_untouched();
}

static atomic_bool racing;

static void *swap_names(void *unused)
{
	while (racing) {
		ask(FUSE_RENAME2, ROOT, ARGS(rename2, ROOT, RENAME_EXCHANGE), "d", "d-link");
		renameat2(AT_FDCWD, "/mnt/share/f", AT_FDCWD, "/mnt/share/f-link", RENAME_EXCHANGE);
	}
	return NULL;
}

static void racing_renames_never_lead_through_a_symlink(void **unused)
{
	unsigned reads = 0;
	struct bh_err err;
	pthread_t swapper;

	assert_true(host("mkdir d; printf mine >d/secret; printf mine >f;"
			 "ln -s ../outside d-link; ln -s ../outside/secret f-link"));
	racing = true;
	assert_int_equal(bh_thread_start(&swapper, swap_names, NULL, &err), 0);
	for (int i = 0; i < 4000 || reads < 100; i++) {
		uint64_t dir = walk("d"), file = walk(i % 2 ? "f" : "d/secret");
		const char *text = read_text(file);

		reads += text != NULL;
		assert_string_equal(text ?: "mine", "mine");
		ask(FUSE_SETATTR, file, ARGS(setattr, FATTR_MODE, .mode = 0600));
		ask(FUSE_MKNOD, dir, ARGS(mknod, S_IFREG), "new");
		forget(dir);
	}
	racing = false;
	pthread_join(swapper, NULL);
	assert_outside_untouched();
}

static void a_node_whose_name_became_a_symlink_is_stale(void **unused)
{
	uint64_t file, inner;

	assert_true(host("mkdir d; touch f d/secret"));
	file = walk("f");
	inner = walk("d/secret");
	assert_true(host("rm -r d f; ln -s ../outside d; ln -s ../outside/secret f"));
	assert_null(read_text(file));
	assert_null(read_text(inner));
	assert_int_equal(ask(FUSE_SETATTR, inner, ARGS(setattr, FATTR_SIZE))->error, -ESTALE);
	assert_outside_untouched();
}

static void forgotten_and_invented_ids_find_nothing(void **unused)
{
	uint64_t old, new, handle, other;

	assert_true(host("echo a >a; echo b >b"));
	old = walk("a");
	assert_int_equal(open_node(old, O_RDWR, &handle), 0);
	release(old, handle);
	forget(old);
	new = walk("b");
	assert_int_equal(open_node(new, O_RDWR, &other), 0);
	assert_int_equal(write_text(new, handle, "x"), -EBADF);
	assert_int_equal(write_text(ROOT, other, "x"), -EBADF);
	assert_int_equal(release(new, handle), -EBADF);
	for (const uint64_t *id = (uint64_t[]){ old, 0, 63, 64, UINT32_MAX, UINT64_MAX, ROOT };
	     *id != ROOT; id++) {
		assert_int_equal(ask(FUSE_GETATTR, *id)->error, -ESTALE);
		assert_int_equal(ask(FUSE_LINK, ROOT, ARGS(link, *id), "c")->error, -ESTALE);
		assert_int_equal(move(ROOT, "a", *id, "c"), -ESTALE);
		forget(*id);
	}
	forget(ROOT);
	assert_string_equal(read_text(walk("a")), "a\n");
}

static void devices_and_fifos_are_never_opened_or_made(void **unused)
{
	static const char *const names[] = { "null", "fifo" };
	uint64_t handle;

	assert_true(host("mknod null c 1 3; mkfifo fifo"));
	for (size_t i = 0; i < bh_countof(names); i++) {
		uint64_t node = walk(names[i]);

		assert_int_equal(open_node(node, O_RDONLY, &handle), -EPERM);
		assert_int_equal(ask(FUSE_CREATE, ROOT, ARGS(create, O_WRONLY), names[i])->error,
				 -ESTALE);
		assert_int_equal(ask(FUSE_READDIR, node, ARGS(read, .size = 4096))->error,
				 -ENOTDIR);
		assert_int_equal(ask(FUSE_FSYNCDIR, node, ARGS(fsync, 0))->error, -ENOTDIR);
		assert_int_equal(ask(FUSE_SETATTR, node, ARGS(setattr, FATTR_SIZE))->error,
				 -EINVAL);
	}
	assert_int_equal(ask(FUSE_MKNOD, ROOT, ARGS(mknod, S_IFCHR, 0x103), "c")->error, 0);
	assert_int_equal(ask(FUSE_MKNOD, ROOT, ARGS(mknod, S_IFBLK, 0), "b")->error, 0);
	assert_true(host("test -f c -a -f b"));
	assert_int_equal(ask(FUSE_MKNOD, ROOT, ARGS(mknod, S_IFCHR, 0), "whiteout")->error, 0);
}

static void a_read_only_mount_within_a_writable_one_cannot_be_changed(void **unused)
{
	uint64_t git, file, mine, reader, writer;

	assert_true(host("mkdir -p git/sub; echo kept >git/f; echo mine >mine;"
			 "mount --bind -o ro git git; stat git git/* >../before"));
	git = walk("git");
	file = walk("git/f");
	mine = walk("mine");
	assert_int_equal(open_node(file, O_RDONLY, &reader), 0);
	assert_int_equal(open_node(mine, O_RDWR, &writer), 0);
	const struct request requests[] = {
		{ FUSE_OPEN, file, ARGS(open, O_WRONLY) },
		{ FUSE_OPEN, file, ARGS(open, O_RDONLY | O_TRUNC) },
		{ FUSE_WRITE, file, ARGS(write, reader, 0, 1), "x" },
		{ FUSE_FALLOCATE, file, ARGS(fallocate, reader, 0, 9999) },
		{ FUSE_COPY_FILE_RANGE, mine,
		  ARGS(copy_file_range, writer, 0, file, reader, 0, 4) },
		{ FUSE_SETATTR, file, ARGS(setattr, FATTR_SIZE) },
		{ FUSE_SETATTR, file, ARGS(setattr, FATTR_SIZE | FATTR_FH, .fh = reader) },
		{ FUSE_SETATTR, file, ARGS(setattr, FATTR_MODE) },
		{ FUSE_SETATTR, git, ARGS(setattr, FATTR_UID, .uid = 1) },
		{ FUSE_SETATTR, file, ARGS(setattr, FATTR_MTIME) },
		{ FUSE_SETXATTR, file, ARGS(setxattr, 0), "user.a" },
		{ FUSE_CREATE, git, ARGS(create, O_RDWR), "x" },
		{ FUSE_TMPFILE, git, ARGS(create, O_RDWR), "/" },
		{ FUSE_MKDIR, git, ARGS(mkdir, 0), "x" },
		{ FUSE_SYMLINK, git, .name = "x", "y" },
		{ FUSE_UNLINK, git, .name = "f" },
		{ FUSE_RMDIR, git, .name = "sub" },
		{ FUSE_LINK, ROOT, ARGS(link, file), "way-in" },
		{ FUSE_RENAME, git, ARGS(rename, ROOT), "f", "way-in" },
		{ FUSE_RENAME, ROOT, ARGS(rename, git), "mine", "f" },
		{ FUSE_RENAME, ROOT, ARGS(rename, ROOT), "git", "aside" },
		{ FUSE_RMDIR, ROOT, .name = "git" },
	};

	for (size_t i = 0; i < bh_countof(requests); i++) {
		if (send_request(&requests[i])->error >= 0)
			fail_msg("request %zu succeeded", i);
	}
	assert_true(host("stat git git/* | cmp - ../before"));
}

static void the_kernels_own_file_systems_are_not_served(void **unused)
{
	static const char *const names[] = { "proc", "sys", "pts", "file" };

	/* Binds, because mounting one of these anew can reset the options of the machine's own. */
	assert_true(host("mkdir proc sys dev pts tmpfs; touch file;"
			 "for name in proc sys dev; do mount --rbind -o ro /$name $name; done;"
			 "mount -t devpts -o newinstance none pts; mount -t tmpfs none tmpfs;"
			 "mount --bind -o ro /proc/version file"));
	for (size_t i = 0; i < bh_countof(names); i++)
		assert_int_equal(ask(FUSE_LOOKUP, ROOT, .name = names[i])->error, -EACCES);
	/* In a container, /dev is a plain tmpfs. */
	assert_int_equal(walk("dev") == 0, host("findmnt -t devtmpfs -M dev >/dev/null"));
	assert_int_not_equal(walk("tmpfs"), 0);
}

static void the_hosts_own_attributes_are_out_of_reach(void **unused)
{
	uint64_t file;
	struct reply *list;

	assert_true(host("touch f"));
	assert_int_equal(setxattr("/mnt/share/f", "trusted.host", "1", 1, 0), 0);
	file = walk("f");
	assert_int_equal(
		ask(FUSE_SETXATTR, file, ARGS(setxattr, 2), "trusted.overlay.opaque", "y")->error,
		0);
	assert_int_equal(
		ask(FUSE_SETXATTR, file, ARGS(setxattr, 2), "security.selinux", "y")->error, 0);
	assert_int_equal(
		ask(FUSE_SETXATTR, file, ARGS(setxattr, 2), "user.bulkhead.trusted.x", "y")->error,
		-EPERM);
	assert_int_equal(
		ask(FUSE_SETXATTR, file, ARGS(setxattr, 2), "btrfs.compression", "y")->error,
		-EOPNOTSUPP);
	assert_int_equal(ask(FUSE_GETXATTR, file, ARGS(getxattr, 9), "trusted.host")->error,
			 -ENODATA);
	assert_string_equal(
		ask(FUSE_GETXATTR, file, ARGS(getxattr, 9), "trusted.overlay.opaque")->text, "y");
	list = ask(FUSE_LISTXATTR, file, ARGS(getxattr, 999));
	assert_int_equal(list->size, sizeof("trusted.overlay.opaque") + sizeof("security.selinux"));
	assert_int_equal(getxattr("/mnt/share/f", "trusted.overlay.opaque", NULL, 0), -1);
	assert_int_equal(getxattr("/mnt/share/f", "user.bulkhead.trusted.overlay.opaque", NULL, 0),
			 2);
	assert_int_equal(getxattr("/mnt/share/f", "user.bulkhead.security.selinux", NULL, 0), 2);
}

static void a_file_system_without_attributes_says_so_but_for_an_acl(void **unused)
{
	uint64_t file;

	assert_true(host("mkdir ram && mount -t ramfs none ram && touch ram/f"));
	file = walk("ram/f");
	assert_int_equal(ask(FUSE_GETXATTR, file, ARGS(getxattr, 9), "user.a")->error, -EOPNOTSUPP);
	assert_int_equal(
		ask(FUSE_GETXATTR, file, ARGS(getxattr, 9), "system.posix_acl_access")->error,
		-ENODATA);
}

static void truncated_requests_are_refused(void **unused)
{
	static const uint8_t filler[sizeof(struct fuse_setattr_in)] = { 'x', 'x', 'x' };
	uint64_t file, handle;

	assert_true(host("echo kept >f"));
	file = walk("f");
	assert_int_equal(open_node(file, O_RDWR, &handle), 0);
	assert_int_equal(ask(FUSE_SETATTR, file, filler, sizeof(filler) - 1)->error, -EINVAL);
	assert_int_equal(ask(FUSE_LOOKUP, ROOT, filler, 3)->error, -EINVAL);
	assert_int_equal(ask(FUSE_SYMLINK, ROOT, .name = "l")->error, -EINVAL);
	assert_int_equal(ask(FUSE_WRITE, file, ARGS(write, handle, 0, 3), "x")->error, -EINVAL);
	assert_int_equal(ask(FUSE_WRITE, file, ARGS(write, handle, UINT64_MAX, 1), "x")->error,
			 -EINVAL);
	assert_int_equal(ask(FUSE_READ, file, ARGS(read, handle, 0, 65536))->error, -EINVAL);
	assert_int_equal(ask(FUSE_SETXATTR, file, ARGS(setxattr, UINT32_MAX), "user.a")->error,
			 -EINVAL);
	assert_int_equal(ask(FUSE_SETLK, file, ARGS(lk, handle, .lk.type = 9))->error, -EINVAL);
	assert_int_equal(ask(FUSE_BATCH_FORGET, 0, ARGS(batch_forget, UINT32_MAX))->error, 0);
	assert_int_equal(ask(UINT32_MAX, ROOT)->error, -ENOSYS);
	assert_int_equal(ask(FUSE_IOCTL, file, ARGS(ioctl, handle, .cmd = FS_FEED_NEXT))->error,
			 -ENOTTY);
	assert_string_equal(read_text(file), "kept\n");
}

static void a_request_with_no_room_for_its_reply_does_nothing(void **unused)
{
	struct {
		struct fuse_in_header header;
		struct fuse_mkdir_in args;
		char name[8];
	} in = { { sizeof(in), FUSE_MKDIR, 1, ROOT }, .name = "d" };
	struct fuse_out_header out;

	for (size_t room = 0; room <= sizeof(out); room++) {
		struct fs_buffers buffers = { &(struct iovec){ &in, sizeof(in) }, 1,
					      &(struct iovec){ &out, room }, 1 };

		assert_int_equal(fs_server_handle(server, &buffers), room < sizeof(out) ? 0 : room);
	}
	assert_int_equal(out.error, -EINVAL);
	assert_int_equal(walk("d"), 0);
}

static void open_files_are_capped_and_a_reset_closes_them(void **unused)
{
	size_t before = count_descriptors();
	uint64_t file, handle;
	int opened = 0;

	assert_true(host("touch f"));
	file = walk("f");
	while (open_node(file, O_RDONLY, &handle) == 0)
		opened++;
	assert_int_equal(open_node(file, O_RDONLY, &handle), -ENFILE);
	assert_in_range(opened, 512, 768);
	fs_server_reset(server);
	assert_int_equal(ask(FUSE_GETATTR, ROOT)->error, -EIO);
	kernel_mount();
	assert_int_equal(ask(FUSE_GETATTR, file)->error, -ESTALE);
	assert_int_equal(count_descriptors(), before);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		kernel_test(names_are_single_parts_and_never_dots),
		kernel_test(no_request_follows_a_symlink),
		kernel_test(racing_renames_never_lead_through_a_symlink),
		kernel_test(a_node_whose_name_became_a_symlink_is_stale),
		kernel_test(forgotten_and_invented_ids_find_nothing),
		kernel_test(devices_and_fifos_are_never_opened_or_made),
		kernel_test(a_read_only_mount_within_a_writable_one_cannot_be_changed),
		kernel_test(the_kernels_own_file_systems_are_not_served),
		kernel_test(the_hosts_own_attributes_are_out_of_reach),
		kernel_test(a_file_system_without_attributes_says_so_but_for_an_acl),
		kernel_test(truncated_requests_are_refused),
		kernel_test(a_request_with_no_room_for_its_reply_does_nothing),
		kernel_test(open_files_are_capped_and_a_reset_closes_them),
	};

	setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 1024, 1024 });
	return cmocka_run_group_tests(tests, NULL, NULL);
}
