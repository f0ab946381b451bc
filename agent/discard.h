/* Holds our end of a pipe that no stream has any more, for as long as a process has the other. */
#pragma once

/* Takes a non-blocking read end, and reads what comes, so that the writers get no SIGPIPE. */
void discard_pipe(int fd);

/* Takes a write end, so that the readers get no end of file. */
void keep_pipe_open(int fd);
