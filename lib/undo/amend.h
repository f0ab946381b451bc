/*
 * Counts what becomes of held changes as part of the last run that changed anything. So undo takes
 * an accepted change back too, and the runs of a workspace still follow one another.
 */
#pragma once

#include "journal/record.h"

struct undo_amends;

/* It touches no file yet. */
struct undo_amends *undo_amends_new(const char *data_dir, const char *workspace);
void undo_amends_free(struct undo_amends *amends);
BH_DEFINE_AUTO(struct undo_amends *, undo_amends_free)

/* Returns that run's journal for the functions of journal/record.h, or NULL. Accepts NULL. */
struct journal *undo_amends_journal(struct undo_amends *amends);
