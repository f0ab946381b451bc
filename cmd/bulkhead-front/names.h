/*
 * Where a key's templates and snapshots are, by their names. Each is saved on the replica that made
 * it, so two replicas can come to have the same NAME:TAG. The newer counts, and the older is
 * removed.
 */
#pragma once

#include "survey.h"

/*
 * Asks all replicas for the tags of a name, on behalf of a call's key, and leaves each tag with
 * one. The replies are serve.Tags. id may have a tag, which is ignored.
 */
int names_survey(uint32_t self, const Serve__Call *call, const char *id, bool hurries,
		 struct survey *out, struct bh_err *err);

/* Returns the response of the replica that has NAME or NAME:TAG, or NULL. */
const struct response *names_holder(const struct survey *survey, const char *id);

/* Returns the tags of all replicas, in order. The caller frees them. */
Serve__Tags *names_merge(const struct survey *survey);
