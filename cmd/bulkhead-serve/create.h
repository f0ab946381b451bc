/* What a new sandbox's entry holds. */
#pragma once

#include "table.h"

/* Makes the draft of a sandbox of the broker's, which is nobody's yet. overrides may be NULL. */
int create_draft(const char *id, const struct store_entry *image, const Serve__Network *network,
		 const Store__Defaults *overrides, struct store_entry **out, struct bh_err *err);

/* Starts the draft of a sandbox that table_reserve has added. */
int create_start(struct served *served, struct store_entry *draft, struct bh_err *err);
