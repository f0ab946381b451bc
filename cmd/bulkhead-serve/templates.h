/* The templates that come with the server: one Debian system, kept warm as two snapshots. */
#pragma once

#include "base/err.h"
#include "protocol/served.pb-c.h"

/* Builds what is missing, with progress on stderr. It blocks, and must precede any other thread. */
int templates_prepare(struct bh_err *err);

/* Returns the id of each of them, counted from 0, and then NULL. */
const char *templates_id(size_t index);

/* Whether an id stands for one of them, and not for an image of the operator's. */
bool templates_is_shipped(const char *id);

/* Returns the image that holds one of them, or NULL. */
const char *templates_image(const char *id);

/* Returns the script for envd_rehearse, or NULL if the image holds none of them. */
const char *templates_rehearsal(const char *image);

/* Returns what brings the programs of such an image back from its disk, or NULL. */
Serve__Launch *templates_launch(const char *image);
