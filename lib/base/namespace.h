/* Work in the host's namespaces, from a process that has threads. */
#pragma once

#include "base/err.h"

/*
 * Runs work on a thread that ends with it. That thread has its own root, working directory and
 * umask, so it may change namespaces freely. Returns what work does.
 */
int namespace_run(int (*work)(void *argument, struct bh_err *err), void *argument,
		  struct bh_err *err);

/* Returns the descriptor of the namespace at path, which must be of that CLONE_NEW* type. */
int namespace_open(const char *path, int type, struct bh_err *err);

/* Returns the descriptor of the network namespace at path, or with NULL of a new one. */
int namespace_open_network(const char *path, struct bh_err *err);

/*
 * Enters a network or UTS namespace. Unlike setns, it needs no privilege if the caller is there
 * already.
 */
int namespace_enter(int fd, int type);

/* Whether both paths exist and name one namespace. */
bool namespace_same(const char *a, const char *b);

/* Whether a descriptor is of the namespace that a path such as /proc/1/ns/net names. */
bool namespace_is(int fd, const char *path);
