/*
 * Profiles: saved flags of `bulkhead do`. The user's are in their configuration folder, and the
 * shipped ones in our installation. Both are trusted, so no sandbox may write them.
 */
#pragma once

#include "base/err.h"
#include "profile/profile.pb-c.h"

#define PROFILE_VERSION 1

/* These give the folders of the user's profiles and of the shipped ones. The caller frees *out. */
int profile_user_folder(char **out, struct bh_err *err);
int profile_shipped_folder(char **out, struct bh_err *err);

/* Gives the path of the user's profile, which need not exist. The caller frees *out. */
int profile_user_path(const char *name, char **out, struct bh_err *err);

/* Gives that path if it exists, and otherwise the shipped profile's. The caller frees *out. */
int profile_find(const char *name, bool shipped_only, char **out, struct bh_err *err);

/* The caller frees *out with bh_message_free. */
int profile_load(const char *path, Profile__File **out, struct bh_err *err);
