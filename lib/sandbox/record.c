#include "sandbox/record.h"

#include <fcntl.h>
#include <signal.h>

#include "base/file.h"
#include "base/log.h"
#include "base/process.h"
#include "cgroup/cgroup.h"
#include "json/json.h"
#include "network/network.h"

#define RECORD_NAME "sandbox.json"
#define WRITE_BACK_NAME "write-back"

#define SUPERVISOR_GRACE_MS 5000
#define KILL_TIMEOUT_MS 30000

int host_process_describe(pid_t pid, State__HostProcess **out, struct bh_err *err)
{
	uint64_t start_ticks = 0;
	int result = bh_process_start_time(pid, &start_ticks);

	if (result < 0)
		return bh_fail(err, -result, "read the start time of process %d", pid);
	*out = bh_message_new(&state__host_process__descriptor);
	(*out)->pid = pid;
	(*out)->start_ticks = start_ticks;
	return 0;
}

int host_process_find(const State__HostProcess *process)
{
	return process ? bh_process_find(process->pid, process->start_ticks) : -ESRCH;
}

int host_process_end(const State__HostProcess *process, int grace_ms, struct bh_err *err)
{
	bh_auto(bh_closep) int pidfd = host_process_find(process);
	int result = pidfd;

	if (pidfd == -ESRCH || (pidfd >= 0 && process->pid == getpid()))
		return 0;
	if (pidfd >= 0 && bh_process_await(pidfd, grace_ms) < 0) {
		bh_process_signal(pidfd, SIGKILL);
		result = bh_process_await(pidfd, KILL_TIMEOUT_MS);
	}
	return result < 0 ? bh_fail(err, -result, "end process %d", process->pid) : 0;
}

int sandbox_record_save(int dir_fd, State__Sandbox *record, struct bh_err *err)
{
	bh_auto(bh_freep) char *text = NULL;

	record->version = SANDBOX_RECORD_VERSION;
	text = json_encode(record, 0);
	if (bh_replace_file(dir_fd, RECORD_NAME, text, strlen(text), 0600, err) < 0)
		return bh_wrap(err, "save the sandbox's record");
	return 0;
}

int sandbox_record_load(int dir_fd, State__Sandbox **out, struct bh_err *err)
{
	bh_auto(bh_message_freep) State__Sandbox *record = NULL;
	int result = json_load(dir_fd, RECORD_NAME, &state__sandbox__descriptor, 0, &record, err);

	if (result < 0 && result != -ENOENT)
		return bh_wrap(err, "load the sandbox's record");
	if (record && record->version > SANDBOX_RECORD_VERSION)
		return bh_refuse(
			err, ENOTSUP,
			"the sandbox's record has version %u, and this release reads up to %d: use the release that started it",
			record->version, SANDBOX_RECORD_VERSION);
	*out = bh_take(&record);
	return 0;
}

void sandbox_record_note_write_back(int dir_fd, const char *text)
{
	struct bh_err err;

	if (!text)
		unlinkat(dir_fd, WRITE_BACK_NAME, 0);
	else if (bh_replace_file(dir_fd, WRITE_BACK_NAME, text, strlen(text), 0600, &err) < 0)
		bh_warn("%s", err.text);
}

/* A supervisor that is writing back when its grace ends gets the time that this may take. */
static int end_supervisor(int dir_fd, const State__HostProcess *supervisor, struct bh_err *err)
{
	bh_auto(bh_closep) int pidfd = host_process_find(supervisor);
	bool writing;

	if (pidfd == -ESRCH || supervisor->pid == getpid() ||
	    (pidfd >= 0 && bh_process_await(pidfd, SUPERVISOR_GRACE_MS) == 0))
		return 0;
	writing = faccessat(dir_fd, WRITE_BACK_NAME, F_OK, 0) == 0;
	return host_process_end(supervisor, writing ? SANDBOX_WRITE_BACK_MS : 0, err);
}

int sandbox_record_stop(int dir_fd, const State__Sandbox *record, struct bh_err *loss,
			struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf note = { 0 };

	if (record && end_supervisor(dir_fd, record->supervisor, err) < 0)
		return bh_err_result(err);
	if (bh_read_file(dir_fd, WRITE_BACK_NAME, sizeof(loss->text), &note, loss) < 0) {
		loss->code = 0;
		return 0;
	}
	bh_err_set(loss, EIO, false, "%s",
		   note.size ? bh_buf_text(&note)
			     : "stores to shared mappings may be lost: the supervisor was killed");
	sandbox_record_note_write_back(dir_fd, NULL);
	return 0;
}

int sandbox_record_clean(int dir_fd, const State__Sandbox *record, struct bh_err *err)
{
	if (!record)
		return 0;
	if (record->cgroup && cgroup_remove(record->cgroup, err) < 0)
		return bh_wrap(err, "remove the cgroup");
	if (record->network_path)
		network_recover(record->network_path);
	unlinkat(dir_fd, RECORD_NAME, 0);
	return 0;
}

int sandbox_record_destroy(int dir_fd, struct bh_err *err)
{
	bh_auto(bh_message_freep) State__Sandbox *record = NULL;
	struct bh_err loss;

	if (sandbox_record_load(dir_fd, &record, err) < 0 ||
	    sandbox_record_stop(dir_fd, record, &loss, err) < 0)
		return bh_err_result(err);
	if (loss.code)
		bh_warn("%s", loss.text);
	return sandbox_record_clean(dir_fd, record, err);
}
