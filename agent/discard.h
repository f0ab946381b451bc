/* Reads pipes that nobody wants, so that their writers get no SIGPIPE. */
#pragma once

/* Takes a pipe's non-blocking end, and closes it after the last writer has. */
void discard_pipe(int fd);
