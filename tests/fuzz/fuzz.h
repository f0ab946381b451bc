/* What a fuzz target defines. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Optional: runs once, before any input. */
int LLVMFuzzerInitialize(int *argc, char ***argv);

/* Feeds one input to the code under test, and returns 0. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
