#include "relay.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>

#include "relay_socket.h"
#include "wire.h"

static int listener, process = -1;

static void hang_up(void)
{
    if (process >= 0)
        close(process);
    process = -1;
}

/* False if a process came first. */
static bool host_has_spoken(void)
{
    struct pollfd both[] = {{STDIN_FILENO, POLLIN, 0}, {listener, POLLIN, 0}};
    while (poll(both, 2, -1) < 0 && errno == EINTR)
        continue;
    return both[0].revents;
}

/* True once the process's reply is on its way to the host. */
static bool forward(const struct writer *message)
{
    struct writer reply = {0};
    bool is_answered = process >= 0 && write_frame(process, message, -1) && read_frame(process, &reply, -1);
    if (is_answered)
        write_frame(STDOUT_FILENO, &reply, -1);
    else
        hang_up();
    free(reply.data);
    return is_answered;
}

/* The host sends nothing while it waits, so its input can only end. */
static bool forward_to_next_process(const struct writer *message)
{
    do {
        hang_up();
        if (host_has_spoken())
            return false;
        if ((process = accept(listener, NULL, NULL)) >= 0 && !is_from_this_user(process))
            hang_up();
    } while (!forward(message));
    return true;
}

static int say_resumed(struct reader *in, struct reply *reply)
{
    (void)in, (void)reply;
    return RESUMED;
}

int relay(const char *name, bool lets_wait)
{
    struct sockaddr_un address;
    socklen_t length = relay_address(name, &address);
    listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    if (bind(listener, (struct sockaddr *)&address, length) != 0 || listen(listener, SOMAXCONN) != 0) {
        perror("cannot listen for the program");
        return 1;
    }
    for (bool is_open = true; is_open;) {
        while (!lets_wait && !host_has_spoken())
            close(accept(listener, NULL, NULL));
        struct writer message = {0};
        if ((is_open = read_frame(STDIN_FILENO, &message, -1))) {
            struct reader in = reader_of(&message);
            is_open = read_tag(&in) == AWAIT_LAUNCH_TAG
                          ? forward_to_next_process(&message)
                          : forward(&message) || answer_frame(&message, STDOUT_FILENO, say_resumed, -1);
        }
        free(message.data);
    }
    return 0;
}
