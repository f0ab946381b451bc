/*
 * A running shim: one pod, or one container with its mates. Each call has a thread of its own, so
 * the loop never waits for a guest. Locks nest as a task's life, a process's operation, and the
 * shim's lock, which is never held across anything that blocks.
 */
#pragma once

#include <stdatomic.h>

#include "base/thread.h"
#include "invocation.h"
#include "options.h"
#include "publisher.h"
#include "runc/container.h"
#include "streams.h"

struct shim {
	const struct invocation *invocation;
	const char *address;
	struct publisher *publisher;
	int wake_fd; /* tells the loop that the last task is gone, or that we are closing */

	pthread_mutex_t lock;
	pthread_cond_t changed;
	struct task *tasks; /* each with a reference */
	bool closing;
};

/* A container, as containerd knows it. It lasts as long as any of its processes. */
struct task {
	struct shim *shim;
	atomic_uint references;
	char *id;
	char *bundle;
	pthread_mutex_t life; /* held while it is created or deleted */

	/* Constant once it is created. */
	bool has_rootfs_mounts;
	bool has_own_pids;

	atomic_bool had_oom;

	/* Under the shim's lock. */
	struct proc *init; /* with a reference, from early in its Create until its Delete */
	bool cancelled;	   /* a Delete has come, so a Create in flight is to fail */
	struct task *prev, *next;
};

/* What the shim adds to a sandbox's process, which lists it and counts its references. */
struct proc {
	struct runc_process base;
	struct task *task; /* holds a reference */
	char *exec_id;	   /* empty for an init */
	Task__Io *io;

	/* Held from an action until its event is out, so that no exit overtakes that. */
	pthread_mutex_t operation;
	struct streams streams;
	struct standin standin; /* our child */
	Oci__Process *spec;	/* of an exec that is yet to start */

	/* Under the shim's lock. */
	pid_t pid;   /* 0 until the caller is told of the stand-in */
	bool exited; /* the stand-in has, and the event is out */
	uint32_t exit_status;
	Task__Timestamp exited_at;
	struct ttrpc_call **waiters;
	size_t waiter_count;
};

/* daemon.c */

/* Unless a task is left: stops listening and taking tasks, and has the loop end. */
void shim_close_if_idle(struct shim *shim);

/* service.c */

extern const struct ttrpc_method service_methods[];
void service_word_error(const char *method, const void *request, struct bh_err *err);

/* observers.c */

extern const struct ttrpc_method observer_methods[];

/* Makes a container's folder lead to us, where a supervisor's has its socket. */
int observers_invite(const struct shim *shim, const struct state *state, struct bh_err *err);

/* pod.c */

/* The id of the sandbox that a container joins, or NULL if it starts one. */
const char *pod_joined_by(const struct invocation *invocation, const Oci__Spec *spec);

/*
 * Gives a reference to the sandbox for a new task, and its role there. settings is NULL in a pod.
 */
int pod_choose(struct task *task, const Oci__Spec *spec, const struct settings *settings,
	       struct sandbox **out, enum runc_role *role, struct bh_err *err);

/*
 * Returns the address of the shim whose container a spec wants to join, or NULL. The caller frees
 * it.
 */
char *pod_find_mate_address(const struct invocation *invocation, const Oci__Spec *spec);

/* task_list.c */

/* Gives one reference. */
struct task *task_new(struct shim *shim, const char *id, const char *bundle);
struct task *task_hold(struct task *task);
void task_release(struct task *task);
BH_DEFINE_AUTO(struct task *, task_release)

/* Makes it known to callers. -EEXIST if its id is taken. */
int task_enlist(struct task *task, struct bh_err *err);
void task_delist(struct task *task);

/* Each gives a reference, or -ESRCH. Only the first finds a task that is still being created. */
int task_find(struct shim *shim, const char *id, struct task **out, struct bh_err *err);
int task_find_init(struct shim *shim, const char *id, struct proc **out, struct bh_err *err);
int task_refuse_unknown(const char *id, struct bh_err *err);

void task_set_init(struct task *task, struct proc *init);

/* Gives a reference, or NULL. */
struct proc *task_init(struct task *task);

/* Makes its Create fail, if that is still in flight. */
void task_cancel(struct task *task);

/* task.c */

/* Returns where a bundle keeps its container's state. The caller frees it. */
char *task_state_root(const char *bundle);

/* Each of these two gives a reference to the task's init. */
int task_create(struct shim *shim, const Task__CreateRequest *request, struct proc **out,
		struct bh_err *err);
int task_delete(struct shim *shim, const char *id, bool force, struct proc **out,
		struct bh_err *err);

int task_start(struct proc *init, struct bh_err *err);
int task_pause(struct proc *init, struct bh_err *err);
int task_resume(struct proc *init, struct bh_err *err);

/* checkpoint.c */

int task_checkpoint(struct proc *init, const Task__CheckpointRequest *request, struct bh_err *err);

/* exec.c */

int exec_add(struct proc *init, const Task__ExecRequest *request, struct bh_err *err);
int exec_start(struct proc *proc, struct bh_err *err);
int exec_delete(struct proc *proc, struct bh_err *err);

/* Deletes the execs of a container that is deleted. */
void exec_delete_all(struct proc *init);

/* proc.c */

/* io is copied. Free it with proc_free, unless a sandbox has taken it. */
struct proc *proc_new(struct task *task, const char *exec_id, const Task__Io *io);
void proc_free(struct proc *proc);
BH_DEFINE_AUTO(struct proc *, proc_free)

struct proc *proc_of(const struct process *process);

static inline struct proc *proc_hold(struct proc *proc)
{
	process_hold(proc->base.process);
	return proc;
}

static inline void proc_release(struct proc *proc)
{
	if (proc)
		process_release(proc->base.process);
}
BH_DEFINE_AUTO(struct proc *, proc_release)

static inline bool proc_is_init(const struct proc *proc)
{
	return !*proc->exec_id;
}

static inline struct container *proc_container(const struct proc *proc)
{
	return proc->base.container->core;
}

/* Gives a reference, or -ESRCH. */
int proc_find(struct shim *shim, const char *id, const char *exec_id, struct proc **out,
	      struct bh_err *err);

/* Opens its streams, and spawns its stand-in. Needs the operation lock, as does the next. */
int proc_spawn(struct proc *proc, const Oci__Process *spec, struct bh_err *err);

/* Records that the process exists, and that its stand-in's exit is going to be reported. */
void proc_announce(struct proc *proc);

/* Records that an exec that never ran has exited, without an event. */
void proc_abandon(struct proc *proc);

/* Lets go of its streams, at its Delete. */
void proc_close_streams(struct proc *proc);

Task__Status proc_status(struct proc *proc);

/* Answers the call once the process has exited. */
void proc_add_waiter(struct proc *proc, struct ttrpc_call *call);

/* Returns false after timeout_ms. */
bool proc_await_exit(struct proc *proc, int timeout_ms);

int proc_signal(struct proc *proc, uint32_t signal, bool all, struct bh_err *err);
int proc_resize(struct proc *proc, uint32_t rows, uint32_t columns, struct bh_err *err);
