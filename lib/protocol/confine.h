/*
 * How bulkhead-confine is started: bulkhead-confine [FOLDER...] -- PROGRAM [ARGUMENT...]
 *
 * PROGRAM is a name. It sees the system's programs and the folders, all read-only. If descriptors
 * 3 and 4 are open, it finds copies of their files as /3 and /4.
 */
#pragma once

#define CONFINE_PROGRAM "bulkhead-confine"
#define CONFINE_FILES_MAX 2
#define CONFINE_FOLDERS_MAX 4

enum confine_status {
	CONFINE_STATUS_NO_JAIL = 125,
	CONFINE_STATUS_NO_PROGRAM = 127,
};
