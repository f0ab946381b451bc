/* Where an image comes from, as a user writes it: a reference, or one of skopeo's
 * TRANSPORT:DETAILS. */
#pragma once

#include <stdbool.h>

/* The source as skopeo takes it. The caller frees it. */
char *image_source_for_skopeo(const char *source);

/* The name that its image gets by default, which may not be a valid one. The caller frees it. */
char *image_source_name(const char *source);

/* Whether it is a registry on loopback, of which Docker asks no TLS either. */
bool image_source_is_loopback(const char *source);
