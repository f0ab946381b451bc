/*
 * How bulkhead-review is started: bulkhead-review TASK DATA_DIR FOLDER [PATH...]
 *
 * It is a program of its own so that bulkhead itself need not load libcrypto. FOLDER is a resolved
 * path. It reports its own errors, and then exits with 1.
 */
#pragma once

#define REVIEW_PROGRAM "bulkhead-review"

/* Around a run, whose workspace is FOLDER. */
#define REVIEW_BEGIN "begin" /* takes the writable mounts, and prints what to hold, with NULs */
#define REVIEW_END "end"

/* For the user. FOLDER lies in a workspace, and the paths choose among its changes. */
#define REVIEW_ASK "ask"
#define REVIEW_SHOW "show"
#define REVIEW_LIST "list"
#define REVIEW_LIST_JSON "json"
#define REVIEW_ACCEPT_NAMED "accept"
#define REVIEW_FORCE_NAMED "force"
#define REVIEW_DROP_NAMED "drop"
