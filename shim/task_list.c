/* The shim's tasks, each listed from the beginning of its Create until the end of its Delete. */
#include <sys/eventfd.h>
#include <utlist.h>

#include "shim.h"

struct task *task_new(struct shim *shim, const char *id, const char *bundle)
{
	struct task *task = bh_new(struct task);

	task->shim = shim;
	task->references = 1;
	task->id = bh_strdup(id);
	task->bundle = bh_strdup(bundle);
	pthread_mutex_init(&task->life, NULL);
	return task;
}

struct task *task_hold(struct task *task)
{
	atomic_fetch_add(&task->references, 1);
	return task;
}

void task_release(struct task *task)
{
	if (!task || atomic_fetch_sub(&task->references, 1) > 1)
		return;
	free(task->bundle);
	free(task->id);
	free(task);
}

/* Needs the lock. */
static struct task *look_up(const struct shim *shim, const char *id)
{
	struct task *task;

	DL_FOREACH(shim->tasks, task)
		if (bh_streq(task->id, id))
			return task;
	return NULL;
}

int task_refuse_unknown(const char *id, struct bh_err *err)
{
	return bh_refuse(err, ESRCH, "container %s does not exist", id);
}

int task_enlist(struct task *task, struct bh_err *err)
{
	struct shim *shim = task->shim;
	bh_guard(&shim->lock);

	if (shim->closing)
		return bh_refuse(err, ENOTCONN, "the shim is shutting down");
	if (look_up(shim, task->id))
		return bh_refuse(err, EEXIST, "id %s is in use", task->id);
	task_hold(task);
	DL_APPEND(shim->tasks, task);
	return 0;
}

void task_delist(struct task *task)
{
	struct shim *shim = task->shim;
	struct proc *init;

	pthread_mutex_lock(&shim->lock);
	init = bh_take(&task->init);
	DL_DELETE(shim->tasks, task);
	if (!shim->tasks)
		eventfd_write(shim->wake_fd, 1);
	pthread_mutex_unlock(&shim->lock);
	proc_release(init);
	task_release(task);
}

int task_find(struct shim *shim, const char *id, struct task **out, struct bh_err *err)
{
	bh_guard(&shim->lock);
	struct task *task = look_up(shim, id);

	if (!task)
		return task_refuse_unknown(id, err);
	*out = task_hold(task);
	return 0;
}

int task_find_init(struct shim *shim, const char *id, struct proc **out, struct bh_err *err)
{
	bh_guard(&shim->lock);
	struct task *task = look_up(shim, id);

	if (!task || !task->init || !task->init->pid)
		return task_refuse_unknown(id, err);
	*out = proc_hold(task->init);
	return 0;
}

void task_set_init(struct task *task, struct proc *init)
{
	bool cancelled;

	pthread_mutex_lock(&task->shim->lock);
	task->init = proc_hold(init);
	cancelled = task->cancelled;
	pthread_mutex_unlock(&task->shim->lock);
	if (cancelled)
		runc_container_cancel(init->base.container);
}

struct proc *task_init(struct task *task)
{
	bh_guard(&task->shim->lock);

	return task->init ? proc_hold(task->init) : NULL;
}

void task_cancel(struct task *task)
{
	bh_auto(proc_releasep) struct proc *init = NULL;

	pthread_mutex_lock(&task->shim->lock);
	task->cancelled = true;
	pthread_mutex_unlock(&task->shim->lock);
	init = task_init(task);
	if (init)
		runc_container_cancel(init->base.container);
}
