/* The process that holds our folder on the board for as long as the host is there, and serves its files. */
#pragma once

/* Returns once the folder has been removed. */
int keep_folder(const char *folder, int patience_ms);

/* Returns once the folder's agent has ended, however that came about. */
void outlast_agent(const char *folder);
