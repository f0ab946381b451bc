/* Warnings about a file for the person who runs the sandbox, where an errno cannot say enough. */
#pragma once

#include "fs/nodes/node.h"

/*
 * Locked. Passes "PATH: TEXT" to the notice function, unless it has had that one, or too many. With
 * no node, there is only the text.
 */
void fs_notice(struct fs_server *server, const struct fs_node *node, const char *text);
