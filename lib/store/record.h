/* An entry's record, and the files that it names. For lib/store alone. */
#pragma once

#include "store/store.h"

Store__Record *store_record_new(void);

int store_record_load(int dir_fd, Store__Record **out, struct bh_err *err);
