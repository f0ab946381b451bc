/* Threads and scoped locks. */
#pragma once

#include <pthread.h>

#include "base/err.h"

/* The thread has a small stack and takes no asynchronous signal. With out NULL it is detached. */
int bh_thread_start(pthread_t *out, void *(*run)(void *), void *argument, struct bh_err *err);

/* pthread_cond_wait until a deadline from clock.h. False once that has passed. */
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

/* Holds the mutex until the end of the scope. One to a scope. */
#define bh_guard(mutex) \
	bh_auto(bh_unlockp) __attribute__((unused)) pthread_mutex_t *guard_ = bh_lock(mutex)
