#include "oci/id_map.h"

#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>

#include "base/file.h"
#include "base/process.h"

uint32_t oci_outer_id(struct oci_id_map map, uint32_t id)
{
	for (size_t i = 0; i < map.count; i++) {
		const Oci__IdMapping *mapping = map.mappings[i];

		if (id >= mapping->container_id && id - mapping->container_id < mapping->size)
			return mapping->host_id + (id - mapping->container_id);
	}
	return map.count ? (uint32_t)-1 : id;
}

static int write_map(int dir_fd, const char *file, struct oci_id_map map, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };

	for (size_t i = 0; i < map.count; i++)
		bh_buf_printf(&text, "%u %u %u\n", map.mappings[i]->container_id,
			      map.mappings[i]->host_id, map.mappings[i]->size);
	return bh_write_setting(dir_fd, file, bh_buf_text(&text), err);
}

/* Opens a process's directory in /proc, where its pid may differ from the one that we know. */
static int open_process_dir(int pidfd, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf info = { 0 };
	const char *line;
	char path[48];
	int fd;

	snprintf(path, sizeof(path), "/proc/self/fdinfo/%d", pidfd);
	if (bh_read_file(AT_FDCWD, path, 4 * BH_KIB, &info, err) < 0)
		return bh_err_result(err);
	line = strstr(bh_buf_text(&info), "\nPid:") ?: "\nPid:";
	snprintf(path, sizeof(path), "/proc/%ld", strtol(line + strlen("\nPid:"), NULL, 10));
	fd = open(path, O_PATH | O_CLOEXEC);
	return fd < 0 ? bh_fail(err, errno, "open %s", path) : fd;
}

static int map_process(int pidfd, struct oci_id_map uids, struct oci_id_map gids,
		       struct bh_err *err)
{
	bh_auto(bh_closep) int dir_fd = open_process_dir(pidfd, err);
	int fd;

	if (dir_fd < 0 || write_map(dir_fd, "uid_map", uids, err) < 0 ||
	    write_map(dir_fd, "gid_map", gids, err) < 0)
		return bh_err_result(err);
	fd = openat(dir_fd, "ns/user", O_RDONLY | O_CLOEXEC);
	return fd < 0 ? bh_fail(err, errno, "open it") : fd;
}

/* Only a process outside a user namespace may write its maps, so a child holds it meanwhile. */
int oci_user_namespace_new(struct oci_id_map uids, struct oci_id_map gids, struct bh_err *err)
{
	bh_auto(bh_closep) int pidfd = -1;
	pid_t pid = bh_clone(CLONE_NEWUSER, &pidfd);
	int fd;

	if (pid < 0)
		return bh_fail(err, -pid, "create a user namespace");
	if (pid == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		for (;;)
			pause();
	}
	fd = map_process(pidfd, uids, gids, err);
	bh_process_signal(pidfd, SIGKILL);
	bh_process_reap(pidfd);
	return fd < 0 ? bh_wrap(err, "create a user namespace") : fd;
}
