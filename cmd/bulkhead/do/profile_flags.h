/* Turns parsed options into a profile's flags, and several profiles back into options. */
#pragma once

#include "cli.h"
#include "profile/file.h"

/* Adds the flags that args has been given, with their paths made absolute. */
int profile_put_flags(Profile__File *profile, const struct cli_option *options, const void *args,
		      struct bh_err *err);

/* Profiles that were loaded, each after those that it names. Starts as { 0 }. */
struct profile_set {
	struct loaded_profile {
		char *path;
		Profile__File *file;
	} * items;
	size_t count;

	char **words; /* the flags of them all, each as --NAME=VALUE */
	size_t word_count;
};

/* Loads a profile, and those that its --profile flags name. It checks the flags against command. */
int profile_set_add(struct profile_set *set, const char *name, const struct cli_command *command,
		    struct bh_err *err);

/* Parses the flags of the set, and then words, into zeroed args. These then point into both. */
int profile_set_parse(const struct profile_set *set, const struct cli_command *command,
		      char **words, void *args, struct bh_err *err);

/* Suits bh_auto. */
void profile_set_free(struct profile_set *set);
