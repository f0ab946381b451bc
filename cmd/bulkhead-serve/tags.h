/* A template's tags. Each is an image, and those of one build share their files. */
#pragma once

#include "broker.h"

/* Refuses a template's name, with no tag, unless each of its images can be stored and found. */
int tags_check_name(const char *name, struct bh_err *err);

/* Adds a tag to a list, unless that has it. It may be given as NAME:TAG. */
int tags_add(const char *name, const char *given, char ***tags, size_t *count, struct bh_err *err);

/* Returns the name of a tag's image. The name and the tag must have been checked. */
char *tags_image(const char *owner, const char *name, const char *tag);

/* Refuses tags for which the owner's quota has no room. One that exists needs none. */
int tags_check_room(const char *owner, const char *name, char *const *tags, size_t count,
		    struct bh_err *err);

/* Gives each tag a copy of an image, which must be locked, in the place of what it had. */
int tags_point(const char *owner, const char *name, char *const *tags, size_t count,
	       const struct store_entry *image, struct bh_err *err);
