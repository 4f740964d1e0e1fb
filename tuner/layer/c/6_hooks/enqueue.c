/* The launch hook: captures a launch or applies the table to it, and times it. */
#include "../1_base/session.h"
#include "../1_base/support.h"
#include "../4_measure/profile.h"
#include "../4_measure/reads.h"
#include "../4_measure/undefined_bytes.h"
#include "../5_apply/apply.h"
#include "../5_capture/capture.h"
#include "../5_capture/size_replay.h"
#include "offers.h"

static cl_int enqueue_after(struct launch launch, cl_event user_event)
{
    SCOPED cl_event *events = allocate_zeroed((launch.wait_count + 1) * sizeof *events);
    for (cl_uint i = 0; i < launch.wait_count; i++)
        events[i] = launch.wait_list[i];
    events[launch.wait_count++] = user_event;
    launch.wait_list = events;
    cl_int error = enqueue_at(&launch, launch.local_size);
    driver.clReleaseEvent(user_event);
    return error;
}

static bool is_in_window(void)
{
    uint64_t now = session.window_counts_launches ? session.counters->launches_seen : now_ns();
    return session.window_start <= now && now < session.window_end;
}

static cl_int enqueue_captured(const struct launch *launch, struct slot *label)
{
    struct capture capture = is_in_window() ? capture_launch(launch) : (struct capture){0};
    size_t storage[3];
    struct launch sent = *launch;
    sent.local_size = replayed_size(launch, storage);
    cl_int error = capture.user_event ? enqueue_after(sent, capture.user_event) : enqueue_at(&sent, sent.local_size);
    if (error == CL_SUCCESS && capture.slot.launch)
        commit_capture(launch, &capture);
    *label = capture.slot;
    return error;
}

/* The blocks follow the Thue-Morse sequence, so neither a trend nor a rhythm favours one side. */
static bool is_in_dry_block(uint64_t *block)
{
    *block = session.counters->launches_seen / session.paired_launches;
    return __builtin_parityll(*block);
}

/* The specification forbids a local size of zeros, but Mesa takes it for none. */
static void set_zero_size_aside(struct launch *launch)
{
    if (!launch->local_size || launch->work_dim < 1 || launch->work_dim > 3)
        return;
    for (cl_uint axis = 0; axis < launch->work_dim; axis++)
        if (launch->local_size[axis])
            return;
    launch->zero_size = launch->local_size;
    launch->local_size = NULL;
}

/* A call that is not well formed goes to the driver as it is, for the driver's own error. */
static bool is_well_formed(const struct launch *launch)
{
    if (launch->work_dim < 1 || launch->work_dim > 3 || !launch->global_size ||
        !launch->wait_count != !launch->wait_list)
        return false;
    for (cl_uint axis = 0; axis < launch->work_dim; axis++)
        if (!launch->global_size[axis] || (launch->local_size && !launch->local_size[axis]))
            return false;
    return true;
}

cl_int hook_clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel handle, cl_uint work_dim,
                                   const size_t *global_offset, const size_t *global_size, const size_t *local_size,
                                   cl_uint wait_count, const cl_event *wait_list, cl_event *event)
{
    struct launch launch = {
        queue, handle, work_dim, global_offset, global_size, local_size, wait_count, wait_list, .event = event,
    };
    set_zero_size_aside(&launch);
    if (!is_well_formed(&launch) || !(launch.kernel = find_kernel(handle)))
        return enqueue_at(&launch, local_size);
    struct queue_info info = get_queue_info(queue);
    if (!(launch.device = info.device))
        return enqueue_at(&launch, local_size);
    launch.is_recorded = info.is_recordable;
    /* A recorded launch takes no event. */
    bool is_profiled = session.profile_path && !launch.is_recorded;
    uint64_t offered_id = session.tuner_address && !launch.is_recorded && is_in_window() ? offer_launch(&launch) : 0;
    struct slot label = {0};
    launch.is_dry = session.is_dry_run || (session.paired_launches && is_in_dry_block(&label.scalars));
    /* A driver that refuses zeros must get to do so. */
    launch.is_dry |= launch.zero_size && !launch.device->takes_zero_size;
    cl_event own_event;
    if ((is_profiled || offered_id) && !event)
        launch.event = &own_event;
    note_padding(&launch);
    struct timer timer = {0};
    if (is_profiled || offered_id)
        start_timer(&timer, &launch);
    cl_int error = session.capture_folder ? enqueue_captured(&launch, &label) : enqueue_tuned(&launch, &label.launch);
    if (error != CL_SUCCESS) {
        cancel_timer(&timer);
        return error;
    }
    if (launch.zero_size)
        launch.device->takes_zero_size = true;
    if (session.describes_launches || session.paired_launches)
        session.counters->launches_seen++;
    if ((is_profiled || offered_id) && event)
        driver.clRetainEvent(*event);
    if (is_profiled)
        time_launch(&timer, *launch.event, NULL, label.launch, label.scalars);
    else if (offered_id)
        time_offered_launch(&timer, *launch.event, offered_id);
    digest_arguments(&launch, event);
    return error;
}
