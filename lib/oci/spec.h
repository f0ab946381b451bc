/*
 * A bundle's configuration, checked as runc checks it. What cannot be honoured in a virtual machine
 * is refused by name. Messages are freed with bh_message_free.
 */
#pragma once

#include "base/err.h"
#include "base/message.h"
#include "oci/oci.pb-c.h"

#define OCI_VERSION "1.3.0"

/*
 * Reads config.json. The result has root->path, linux_, hooks and a process as oci_process_check
 * leaves it. Each mount has an absolute destination, each hook a path, and each device a path and a
 * type. Every name that names.h has a table for is in its table, and mount options parse.
 */
int oci_spec_load(int bundle_fd, Oci__Spec **out, struct bh_err *err);

/* Checks and completes a decoded spec, as oci_spec_load does. */
int oci_spec_check(Oci__Spec *spec, struct bh_err *err);

/*
 * These load and check a process for exec, which then has a user, an argument and an absolute cwd.
 */
int oci_process_load(const char *path, Oci__Process **out, struct bh_err *err);
int oci_process_check(Oci__Process *process, struct bh_err *err);

/* These load and check the resources for update. The path "-" is stdin. */
int oci_resources_load(const char *path, Oci__Resources **out, struct bh_err *err);
int oci_resources_check(const Oci__Resources *resources, struct bh_err *err);

/* Returns a namespace of the spec, or NULL. Types are the spec's: "network", "mount". */
Oci__Namespace *oci_find_namespace(const Oci__Spec *spec, const char *type);

/* Returns an annotation's value, or NULL. */
const char *oci_annotation(const Oci__Spec *spec, const char *key);

/* Checks that id may name a container, and so a directory. */
int oci_check_id(const char *id, struct bh_err *err);
