#include "oci/id_map.h"

#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/message.h"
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

static int read_map(int dir_fd, const char *file, Oci__IdMapping ***mappings, size_t *count,
		    struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };

	if (bh_read_file(dir_fd, file, 16 * BH_KIB, &text, err) < 0)
		return bh_err_result(err);
	if (text.size == 0)
		return bh_refuse(err, EINVAL, "its %s is empty: map its ids first", file);
	for (char *rest = (char *)text.data; *rest; rest += strcspn(rest, "0123456789")) {
		Oci__IdMapping *mapping = bh_message_new(&oci__id_mapping__descriptor);

		mapping->has_container_id = mapping->has_host_id = mapping->has_size = true;
		mapping->container_id = (uint32_t)strtoul(rest, &rest, 10);
		mapping->host_id = (uint32_t)strtoul(rest, &rest, 10);
		mapping->size = (uint32_t)strtoul(rest, &rest, 10);
		*mappings = bh_realloc(*mappings, *count + 1, sizeof(void *));
		(*mappings)[(*count)++] = mapping;
	}
	return 0;
}

static int read_maps(int pidfd, Oci__Linux *section, struct bh_err *err)
{
	bh_auto(bh_closep) int dir_fd = open_process_dir(pidfd, err);

	if (dir_fd < 0 ||
	    read_map(dir_fd, "uid_map", &section->uid_mappings, &section->n_uid_mappings, err) < 0)
		return bh_err_result(err);
	return read_map(dir_fd, "gid_map", &section->gid_mappings, &section->n_gid_mappings, err);
}

/*
 * The maps show only in a process of that namespace. One that is dead will do, until it is reaped.
 */
int oci_take_id_maps(int namespace_fd, Oci__Linux *section, struct bh_err *err)
{
	bh_auto(bh_closep) int pidfd = -1;
	pid_t pid = bh_clone(0, &pidfd);
	int result, status;

	if (pid < 0)
		return bh_fail(err, -pid, "start a process");
	if (pid == 0)
		_exit(setns(namespace_fd, CLONE_NEWUSER) < 0 ? errno : 0);
	bh_process_await(pidfd, BH_FOREVER);
	result = read_maps(pidfd, section, err);
	status = bh_process_reap(pidfd);
	if (status != 0)
		return bh_fail(err, abs(status), "enter the user namespace");
	return result < 0 ? bh_wrap(err, "read the user namespace") : 0;
}
