/* LWSTUNE_REPORT=1: prints a process's hits and misses, however it ends. */
#pragma once

/* It may move the session's counters, so call it right after `start_session`. */
void report_at_end(void);
