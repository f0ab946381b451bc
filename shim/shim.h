/*
 * A running shim: one pod, or one container that is in none. Each call has a thread of its own, so
 * the loop never waits for a guest. Locks nest as a task's life, a process's operation, and the
 * shim's lock, which is never held across anything that blocks.
 */
#pragma once

#include <stdatomic.h>

#include "base/thread.h"
#include "invocation.h"
#include "options.h"
#include "publisher.h"
#include "sandbox/sandbox.h"
#include "streams.h"

struct shim {
	const struct invocation *invocation;
	const char *address;
	struct publisher *publisher;
	int wake_fd; /* tells the loop that the last task is gone, or that we are closing */

	pthread_mutex_t lock;
	pthread_cond_t changed;
	struct proc *procs; /* of every task, each with a reference */
	bool closing;
};

/* A sandbox. It lasts as long as any of its tasks. */
struct pod {
	atomic_uint references;
	struct settings *settings;
	struct sandbox *sandbox;
};

/* A container. It lasts as long as any of its processes. */
struct task {
	struct shim *shim;
	atomic_uint references;
	char *id;
	char *bundle;
	pthread_mutex_t life; /* held while it is created or deleted */

	/* Constant once it is created. */
	struct pod *pod;
	struct container *container;
	bool has_rootfs_mounts;
	bool has_own_pids;

	atomic_bool had_oom;
};

enum proc_phase {
	PROC_CREATING,
	PROC_CREATED,
	PROC_RUNNING,
	PROC_EXITED,
};

/* A container's first process, or an exec. */
struct proc {
	struct task *task;
	atomic_uint references;
	char *exec_id; /* empty for the first */
	Task__Io *io;

	/* Held from an action until its event is out, so that no exit overtakes that. */
	pthread_mutex_t operation;
	struct streams streams;
	Oci__Process *spec; /* of an exec that is yet to start */
	int pidfd;	    /* of the stand-in, until it is reaped */

	/* Under the shim's lock. */
	enum proc_phase phase;
	pid_t pid;
	uint32_t number; /* in the sandbox */
	uint32_t exit_status;
	Task__Timestamp exited_at;
	struct ttrpc_call **waiters;
	size_t waiter_count;
	struct proc *prev, *next; /* prev is NULL once it is deleted */
};

/* daemon.c */

/* Unless a task is left: stops listening and taking tasks, and has the loop end. */
void shim_close_if_idle(struct shim *shim);

/* service.c */

extern const struct ttrpc_method service_methods[];
void service_word_error(const char *method, const void *request, struct bh_err *err);

/* pod.c */

/* The id of the sandbox that a container joins, or NULL if it starts one. */
const char *pod_joined_by(const struct invocation *invocation, const Oci__Spec *spec);

/* Sets the task's pod: a new one, or the one that its spec names. */
int pod_assign(struct task *task, const Oci__Spec *spec, const struct options *options,
	       struct bh_err *err);
void pod_release(struct pod *pod);

/* task.c: these take a container's first process. */

/* Where a bundle keeps its container's state. The caller frees it. */
char *task_state_root(const char *bundle);

int task_create(struct shim *shim, const Task__CreateRequest *request, struct proc **out,
		struct bh_err *err);
int task_start(struct proc *first, struct bh_err *err);
int task_pause(struct proc *first, struct bh_err *err);
int task_resume(struct proc *first, struct bh_err *err);
int task_delete(struct proc *first, bool force, struct bh_err *err);
void task_release(struct task *task);

/* checkpoint.c */

int task_checkpoint(struct proc *first, const Task__CheckpointRequest *request, struct bh_err *err);

/* exec.c */

int exec_add(struct proc *first, const Task__ExecRequest *request, struct bh_err *err);
int exec_start(struct proc *proc, struct bh_err *err);
int exec_delete(struct proc *proc, struct bh_err *err);

/* For a task whose container is deleted. */
void exec_delete_all(struct task *task);

/* proc.c */

/* Gives one reference, and takes one to the task. io is copied. */
struct proc *proc_new(struct task *task, const char *exec_id, const Task__Io *io);
struct proc *proc_hold(struct proc *proc);
void proc_release(struct proc *proc);
BH_DEFINE_AUTO(struct proc *, proc_release)

static inline bool proc_is_first(const struct proc *proc)
{
	return !*proc->exec_id;
}

/* Makes it known to callers. -EEXIST if its ids are taken. */
int proc_enlist(struct proc *proc, struct bh_err *err);

/* Forgets it, and lets go of its streams. */
void proc_delist(struct proc *proc);

/* Gives a reference, or -ESRCH. One that is not yet created is found only with even_creating. */
int proc_find(struct shim *shim, const char *id, const char *exec_id, bool even_creating,
	      struct proc **out, struct bh_err *err);

/* -ESRCH once it is deleted. */
int proc_check_listed(struct proc *proc, struct bh_err *err);

enum proc_phase proc_phase(struct proc *proc);
void proc_set_phase(struct proc *proc, enum proc_phase phase);

/* Opens its streams for a new stand-in. Needs the operation lock, as does the next. */
int proc_spawn(struct proc *proc, const Oci__Process *spec, struct standin *out,
	       struct bh_err *err);

/* Takes the stand-in's pidfd, and reports its exit when that comes. */
int proc_follow(struct proc *proc, struct standin *standin, uint32_t number, struct bh_err *err);

/* For one that never ran: it has exited, without an event. */
void proc_abandon(struct proc *proc);

/* Answers the call once the process has exited. */
void proc_add_waiter(struct proc *proc, struct ttrpc_call *call);
void proc_await_exit(struct proc *proc);

int proc_signal(struct proc *proc, uint32_t signal, bool all, struct bh_err *err);
int proc_resize(struct proc *proc, uint32_t rows, uint32_t columns, struct bh_err *err);
