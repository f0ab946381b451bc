/* Which of the guest's superblocks each of a container's mounts lies on. */
#include <fcntl.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "base/buffer.h"
#include "kernel.h"
#include "protocol/fs_locate.h"
#include "unit.h"

/* The path in the share from which a container gets what it has at a path. NULL if none. */
static const char *source_of(const char *top, const char *wanted)
{
	struct fs_locations in = { 0 };

	do {
		struct reply *reply;
		struct bh_reader text;

		snprintf(in.text, sizeof(in.text), "%s", top);
		reply = ask(FUSE_IOCTL, ROOT, ARGS(ioctl, .cmd = FS_LOCATE), .data = &in,
			    .data_size = sizeof(in.next) + strlen(top) + 1);
		assert_int_equal(reply->error, 0);
		text = (struct bh_reader){ (uint8_t *)(&reply->ioctl + 1),
					   reply->size - sizeof(reply->ioctl) };
		in.next = bh_read_le32(&text);
		for (const char *path; *(path = bh_read_string(&text));) {
			const char *source = bh_read_string(&text);

			if (bh_streq(path, wanted))
				return source;
		}
	} while (in.next);
	return NULL;
}

/* Looks up a path beneath one of a container's mounts, as the guest reaches it. */
static uint64_t walk_in(const char *top, const char *mount, const char *path)
{
	char whole[256];

	snprintf(whole, sizeof(whole), "%s/%s", source_of(top, mount) + 1, path);
	return walk(whole);
}

/* The root of the superblock on which a mount lies. */
static uint64_t superblock_of(const char *top, const char *mount)
{
	const char *source = source_of(top, mount);
	struct reply *reply;
	char name[64];

	assert_int_equal(sscanf(source, "/%63[^/]", name), 1);
	reply = ask(FUSE_LOOKUP, ROOT, .name = name);
	return reply->entry.attr.flags & FUSE_ATTR_SUBMOUNT ? reply->entry.nodeid : ROOT;
}

/* Two containers. Each has the volume v, on their roots' file system, and t, on another. */
static void make_pod(void)
{
	assert_true(host("mkdir -p ../r/v ../r/t ../v ../t; mount -t tmpfs none ../t;"
			 "touch ../r/f ../v/f ../t/f;"
			 "for n in 1 2; do mkdir -p $n/root; mount --bind ../r $n/root;"
			 "mount --bind ../v $n/root/v; mount --bind ../t $n/root/t; done"));
}

static void a_root_with_no_volume_stays_on_the_main_superblock(void **unused)
{
	assert_true(host("mkdir -p 1/root ../r/proc; mount --bind ../r 1/root;"
			 "mount -t tmpfs -o ro none 1/root/proc"));
	assert_string_equal(source_of("/1/root", "/"), "/1/root");
}

static void a_pods_containers_share_a_superblock_for_each_file_system(void **unused)
{
	static const char *const mounts[] = { "/", "/t", "/v" };
	uint64_t superblocks[3];

	make_pod();
	for (size_t i = 0; i < bh_countof(mounts); i++) {
		superblocks[i] = superblock_of("/1/root", mounts[i]);
		assert_int_equal(superblock_of("/2/root", mounts[i]), superblocks[i]);
		assert_int_not_equal(walk_in("/1/root", mounts[i], "f"), 0);
		assert_int_equal(walk_in("/1/root", mounts[i], "f"),
				 walk_in("/2/root", mounts[i], "f"));
	}
	assert_int_not_equal(superblocks[0], ROOT);
	assert_int_equal(superblocks[1], ROOT);
	assert_int_not_equal(superblocks[2], ROOT);
	assert_int_not_equal(superblocks[2], superblocks[0]);
}

static void more_mounts_than_fit_one_reply_are_all_located(void **unused)
{
	char last[256];

	assert_true(
		host("mkdir -p 1/root; mount -t tmpfs none 1/root; cd 1/root;"
		     "for d in $(seq -f %0200g 60); do mkdir $d; mount -t tmpfs none $d; done"));
	snprintf(last, sizeof(last), "/%0200d", 60);
	assert_non_null(source_of("/1/root", last));
}

static void a_later_mount_shows_only_a_stub_in_its_place(void **unused)
{
	uint64_t dir, stub;

	make_pod();
	dir = walk(source_of("/1/root", "/t") + 1);
	assert_true(host("cd 1/root/t; mkdir late; mount -t tmpfs none late; touch late/f"));
	stub = ask(FUSE_LOOKUP, dir, .name = "late")->entry.nodeid;
	assert_int_not_equal(stub, 0);
	assert_int_equal(ask(FUSE_GETATTR, stub)->error, -ESTALE);
	assert_int_equal(ask(FUSE_UNLINK, stub, .name = "f")->error, -ESTALE);
	assert_int_not_equal(walk_in("/1/root", "/t/late", "f"), 0);
}

static void a_later_bind_on_the_same_superblock_is_mounted_if_it_restricts_more(void **unused)
{
	uint64_t dir;

	make_pod();
	dir = walk(source_of("/1/root", "/t") + 1);
	assert_true(host("cd 1/root/t; mkdir plain strict; mount --bind plain plain;"
			 "mount --bind -o noexec strict strict"));
	assert_int_equal(
		ask(FUSE_GETATTR, ask(FUSE_LOOKUP, dir, .name = "plain")->entry.nodeid)->error, 0);
	assert_int_equal(
		ask(FUSE_GETATTR, ask(FUSE_LOOKUP, dir, .name = "strict")->entry.nodeid)->error,
		-ESTALE);
}

static int open_as(uint64_t node, uint32_t flags, uint32_t uid, uint32_t gid)
{
	return ask(FUSE_OPEN, node, ARGS(open, flags), .uid = uid, .gid = gid)->error;
}

/* Gives a path an ACL that allows everything to its group, and to user 5 what is given. */
static void set_acl(const char *path, const char *name, uint16_t user_5, uint16_t other)
{
	const struct {
		uint32_t version;
		struct posix_acl_xattr_entry entries[5];
	} acl = { POSIX_ACL_XATTR_VERSION,
		  { { ACL_USER_OBJ, 7 },
		    { ACL_USER, user_5, 5 },
		    { ACL_GROUP_OBJ, 7 },
		    { ACL_MASK, 7 },
		    { ACL_OTHER, other } } };

	assert_int_equal(setxattr(path, name, &acl, sizeof(acl), 0), 0);
}

static void a_root_keeps_the_main_superblock_from_volumes_with_no_use_for_it(void **unused)
{
	make_pod();
	assert_true(host("mount -o remount,bind,ro 1/root/v; mount -o remount,bind,ro 1/root/t;"
			 "touch ../r/single; mount --bind ../v/f 1/root/single"));
	assert_int_equal(superblock_of("/1/root", "/"), ROOT);
	/* The second container may write there, but has to meet the first. */
	assert_int_equal(superblock_of("/2/root", "/v"), superblock_of("/1/root", "/v"));
	assert_int_equal(superblock_of("/2/root", "/t"), superblock_of("/1/root", "/t"));
}

static void a_root_keeps_the_main_superblock_from_the_engines_files(void **unused)
{
	make_pod();
	assert_true(host("mkdir -p 3/root ../r/etc; touch ../r/etc/hosts; mount --bind ../r 3/root;"
			 "mount --bind ../t/f 3/root/etc/hosts"));
	assert_int_equal(superblock_of("/1/root", "/t"), ROOT);
	assert_int_equal(superblock_of("/3/root", "/"), ROOT);
}

static void a_single_file_with_an_acl_gets_the_main_superblock(void **unused)
{
	assert_true(host("mkdir -p 1/root; mount -t tmpfs none 1/root; touch ../key 1/root/key;"
			 "mount --bind ../key 1/root/key"));
	set_acl("/mnt/share/1/root/key", "system.posix_acl_access", 4, 0);
	assert_int_not_equal(superblock_of("/1/root", "/"), ROOT);
}

static void no_path_leads_through_a_directory_whose_acl_forbids_it(void **unused)
{
	struct fuse_entry_out closed, granted;
	uint64_t volume;

	make_pod();
	assert_true(host("mkdir ../v/closed ../v/granted"));
	set_acl("/mnt/share/1/root/v/closed", "system.posix_acl_access", 0, 5);
	set_acl("/mnt/share/1/root/v/granted", "system.posix_acl_access", 7, 5);
	volume = walk(source_of("/1/root", "/v") + 1);
	closed = ask(FUSE_LOOKUP, volume, .name = "closed")->entry;
	granted = ask(FUSE_LOOKUP, volume, .name = "granted")->entry;
	assert_false(closed.attr_valid || closed.attr_valid_nsec);
	assert_true(granted.attr_valid || granted.attr_valid_nsec);
	assert_int_equal(ask(FUSE_GETATTR, closed.nodeid, .uid = 5, .gid = 5)->error, -EACCES);
	assert_int_equal(ask(FUSE_GETATTR, closed.nodeid, .uid = 6, .gid = 6)->error, 0);
}

/* Returns the mode that a directory gets, when the guest has applied the umask to wanted. */
static mode_t mode_of_new(uint64_t dir, const char *name, mode_t wanted, mode_t mask)
{
	return ask(FUSE_MKDIR, dir, ARGS(mkdir, wanted & ~mask, mask), .name = name)
		       ->entry.attr.mode &
	       ALLPERMS;
}

static void a_default_acl_overrides_the_umask_but_opens_nothing_private(void **unused)
{
	uint64_t team;

	make_pod();
	assert_true(host("mkdir -m 775 ../v/team ../v/plain"));
	set_acl("/mnt/share/1/root/v/team", "system.posix_acl_default", 7, 5);
	team = walk_in("/1/root", "/v", "team");
	assert_int_equal(mode_of_new(team, "usual", 0777, 022), 0775);
	assert_int_equal(mode_of_new(team, "narrow", 0750, 022), 0750);
	assert_int_equal(mode_of_new(team, "private", 0700, 077), 0700);
	assert_int_equal(mode_of_new(walk_in("/1/root", "/v", "plain"), "usual", 0777, 022), 0755);
}

static void an_acl_that_the_guest_cannot_see_still_forbids(void **unused)
{
	const struct {
		uint32_t version;
		struct posix_acl_xattr_entry entries[6];
	} acl = { POSIX_ACL_XATTR_VERSION,
		  { { ACL_USER_OBJ, 6 },
		    { ACL_USER, 0, 5 },
		    { ACL_USER, 6, 6 },
		    { ACL_GROUP_OBJ, 4 },
		    { ACL_MASK, 6 },
		    { ACL_OTHER, 4 } } };
	uint64_t file;

	make_pod();
	assert_int_equal(
		setxattr("/mnt/share/1/root/v/f", "system.posix_acl_access", &acl, sizeof(acl), 0),
		0);
	file = walk_in("/1/root", "/v", "f");
	assert_int_equal(open_as(file, O_RDONLY, 5, 5), -EACCES);
	assert_int_equal(open_as(file, O_RDWR, 6, 0), 0);
	assert_int_equal(open_as(file, O_RDONLY, 7, 7), 0);
	assert_int_equal(open_as(file, O_WRONLY, 7, 0), -EACCES);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		kernel_test(a_root_with_no_volume_stays_on_the_main_superblock),
		kernel_test(a_pods_containers_share_a_superblock_for_each_file_system),
		kernel_test(more_mounts_than_fit_one_reply_are_all_located),
		kernel_test(a_later_mount_shows_only_a_stub_in_its_place),
		kernel_test(a_later_bind_on_the_same_superblock_is_mounted_if_it_restricts_more),
		kernel_test(a_root_keeps_the_main_superblock_from_volumes_with_no_use_for_it),
		kernel_test(a_root_keeps_the_main_superblock_from_the_engines_files),
		kernel_test(a_single_file_with_an_acl_gets_the_main_superblock),
		kernel_test(no_path_leads_through_a_directory_whose_acl_forbids_it),
		kernel_test(a_default_acl_overrides_the_umask_but_opens_nothing_private),
		kernel_test(an_acl_that_the_guest_cannot_see_still_forbids),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
