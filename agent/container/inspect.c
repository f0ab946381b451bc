#include "agent/container/inspect.h"

#include <stdio.h>

#include "agent/container/group.h"
#include "base/alloc.h"
#include "base/file.h"
#include "base/message.h"

#define FILE_MAX_SIZE BH_MIB
#define COMMAND_MAX_SIZE 512
#define STAT_FIELD_USER_TIME 14 /* proc(5) */

/* Adds an element to a repeated field, and gives it. */
#define APPEND(message, field, descriptor)                                                      \
	({                                                                                      \
		(message)->field =                                                              \
			bh_realloc((message)->field, (message)->n_##field + 1, sizeof(void *)); \
		(message)->field[(message)->n_##field++] = bh_message_new(descriptor);          \
	})

static const char *const cgroup_files[] = {
	"cpu.stat",	 "memory.current",	"memory.max",	   "memory.peak",  "memory.stat",
	"memory.events", "memory.swap.current", "memory.swap.max", "pids.current", "pids.max",
};

/* The columns of /proc/net/dev that are wanted. */
static const char *const interface_columns[] = {
	"rx_bytes",	  "rx_packets", "rx_errors", "rx_dropped",
	[8] = "tx_bytes", "tx_packets", "tx_errors", "tx_dropped",
};

/* Returns a file's text, or NULL, as when a process has just exited. The caller frees it. */
static char *read_text(int dir_fd, const char *path)
{
	struct bh_buf text = { 0 };
	struct bh_err ignored;

	if (bh_read_file(dir_fd, path, FILE_MAX_SIZE, &text, &ignored) < 0)
		bh_buf_free(&text);
	return (char *)text.data;
}

static void add_cgroup_file(Agent__ContainerStats *stats, int group_fd, const char *file)
{
	bh_auto(bh_freep) char *text = read_text(group_fd, file);
	char *rest = text, *line;

	while ((line = strsep(&rest, "\n")) && *line) {
		Agent__Counter *counter = APPEND(stats, counters, &agent__counter__descriptor);
		const char *key = strsep(&line, " "), *value = line ?: key;

		counter->name = line ? bh_format("%s/%s", file, key) : bh_strdup(file);
		counter->value = bh_streq(value, "max") ? UINT64_MAX : strtoull(value, NULL, 10);
	}
}

static void add_interface(Agent__ContainerStats *stats, const char *name, char *columns)
{
	Agent__InterfaceStats *interface =
		APPEND(stats, interfaces, &agent__interface_stats__descriptor);

	interface->name = bh_strdup(name);
	for (size_t i = 0; i < bh_countof(interface_columns); i++) {
		uint64_t value = strtoull(columns, &columns, 10);
		Agent__Counter *counter;

		if (!interface_columns[i])
			continue;
		counter = APPEND(interface, counters, &agent__counter__descriptor);
		counter->name = bh_strdup(interface_columns[i]);
		counter->value = value;
	}
}

Agent__ContainerStats *inspect_stats(int group_fd)
{
	Agent__ContainerStats *stats = bh_message_new(&agent__container_stats__descriptor);
	bh_auto(bh_freep) char *interfaces = read_text(AT_FDCWD, "/proc/net/dev");
	char *rest = interfaces, *line;

	for (size_t i = 0; i < bh_countof(cgroup_files); i++)
		add_cgroup_file(stats, group_fd, cgroup_files[i]);
	while ((line = strsep(&rest, "\n"))) {
		const char *name = strsep(&line, ":");

		name += strspn(name, " ");
		if (line && !bh_streq(name, "lo"))
			add_interface(stats, name, line);
	}
	return stats;
}

struct listing {
	Agent__ProcessList *list;
	int depth; /* of the container's pid namespace, where the guest's is 0 */
};

static char *read_process_file(pid_t pid, const char *name)
{
	bh_auto(bh_freep) char *path = bh_format("/proc/%d/%s", pid, name);

	return read_text(AT_FDCWD, path);
}

/* Returns a number from a line of /proc/PID/status, such as "\nUid:", or 0. */
static uint32_t status_field(const char *status, const char *key, int index)
{
	const char *line = status ? strstr(status, key) : NULL;
	uint32_t value = 0;
	char *next;

	if (!line)
		return 0;
	next = (char *)line + strlen(key); /* as strtoul wants it */
	for (int i = 0; i <= index; i++)
		value = *next == '\t' ? strtoul(next, &next, 10) : 0;
	return value;
}

uint32_t inspect_inner_pid(pid_t pid, int depth)
{
	bh_auto(bh_freep) char *status = read_process_file(pid, "status");

	return status_field(status, "\nNSpid:", depth);
}

static uint64_t cpu_time_ms(const char *stat)
{
	const char *field = strrchr(stat, ')'); /* the name, field 2, may hold anything */
	uint64_t ticks;
	char *end;

	for (int i = 2; field && i < STAT_FIELD_USER_TIME; i++)
		field = strchr(field + 1, ' ');
	if (!field)
		return 0;
	ticks = strtoull(field, &end, 10);
	ticks += strtoull(end, NULL, 10);
	return ticks * 1000 / sysconf(_SC_CLK_TCK);
}

static char *command_of(pid_t pid, const char *status)
{
	bh_auto(bh_freep) char *path = bh_format("/proc/%d/cmdline", pid);
	bh_auto(bh_closep) int fd = open(path, O_RDONLY | O_CLOEXEC);
	const char *name = bh_skip_prefix(status, "Name:\t") ?: "";
	char line[COMMAND_MAX_SIZE];
	ssize_t size = read(fd, line, sizeof(line));

	if (size <= 0)
		return bh_format("[%.*s]", (int)strcspn(name, "\n"), name);
	for (ssize_t i = 0; i < size - 1; i++)
		if (!line[i])
			line[i] = ' ';
	return bh_format("%.*s", (int)size, line);
}

static void add_process(pid_t pid, void *context)
{
	bh_auto(bh_freep) char *status = read_process_file(pid, "status"),
			       *stat = read_process_file(pid, "stat");
	struct listing *listing = context;
	Agent__ProcessInfo *info;

	if (!status || !stat)
		return;
	info = APPEND(listing->list, processes, &agent__process_info__descriptor);
	info->pid = status_field(status, "\nNSpid:", listing->depth);
	info->parent_pid =
		inspect_inner_pid((pid_t)status_field(status, "\nPPid:", 0), listing->depth);
	info->uid = status_field(status, "\nUid:", 1);
	info->cpu_ms = cpu_time_ms(stat);
	info->command = command_of(pid, status);
}

Agent__ProcessList *inspect_processes(int group_fd, pid_t init_pid)
{
	struct listing listing = {
		.list = bh_message_new(&agent__process_list__descriptor),
		.depth = inspect_inner_pid(init_pid, 1) != 0,
	};

	group_for_each_pid(group_fd, add_process, &listing);
	return listing.list;
}
