/* Threads and scoped locks. */
#pragma once

#include <pthread.h>

#include "base/err.h"

/*
 * Starts a thread that has a small stack and takes no asynchronous signal. With out NULL it is
 * detached.
 */
int bh_thread_start(pthread_t *out, void *(*run)(void *), void *argument, struct bh_err *err);

/*
 * Waits as pthread_cond_wait does, until a deadline from clock.h. Returns false once that has
 * passed.
 */
bool bh_cond_wait(pthread_cond_t *cond, pthread_mutex_t *mutex, int64_t deadline_ms);

static inline pthread_mutex_t *bh_lock(pthread_mutex_t *mutex)
{
	pthread_mutex_lock(mutex);
	return mutex;
}

static inline void bh_unlockp(pthread_mutex_t **mutex)
{
	pthread_mutex_unlock(*mutex);
}

static inline pthread_rwlock_t *bh_share(pthread_rwlock_t *lock)
{
	pthread_rwlock_rdlock(lock);
	return lock;
}

static inline void bh_unsharep(pthread_rwlock_t **lock)
{
	pthread_rwlock_unlock(*lock);
}

/* Holds the lock to read until the end of the scope. A writer that waits holds no reader up. */
#define bh_guard_shared(lock) \
	bh_auto(bh_unsharep) __attribute__((unused)) pthread_rwlock_t *shared_ = bh_share(lock)

/* Holds the mutex until the end of the scope. One to a scope. */
#define bh_guard(mutex) \
	bh_auto(bh_unlockp) __attribute__((unused)) pthread_mutex_t *guard_ = bh_lock(mutex)
