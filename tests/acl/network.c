/* Treats a tuner file as Arm Compute Library does, and prints a digest of each layer's output.

   network FILE LAYER...    where a layer is ID:KERNEL:X:Y:ROUNDS, and the id - stands for none.

   With SAVE set it rewrites FILE as it ends, and adds the ids that were missing. It fails if FILE has a
   size for the id in BREAKS. With HOLD set it loads FILE, creates `held` and waits for `go`. */
#define _GNU_SOURCE
#include "../layer/programs/common.h"

#include <string.h>
#include <unistd.h>

static const char *source =
    "#define AT (get_global_id(1) * get_global_size(0) + get_global_id(0))\n"
    "kernel void stir(global uint *out, int rounds) {\n"
    "    uint value = AT;\n"
    "    for (int i = 0; i < rounds; i++) value = value * 1664525u + (value >> 7) + 1;\n"
    "    out[AT] = value;\n"
    "}\n"
    "kernel void by_group(global uint *out, int rounds) { out[AT] = rounds + get_local_id(0) + 1; }\n"
    "kernel void waits(global uint *out, int rounds) {\n"
    "    local uint own[8192];\n"
    "    size_t me = get_local_id(1) * get_local_size(0) + get_local_id(0);\n"
    "    own[me] = AT;\n"
    "    barrier(CLK_LOCAL_MEM_FENCE);\n"
    "    out[AT] = own[me] + rounds;\n"
    "}\n";

static struct row {
    char id[200];
    size_t lws[3];
    int wbsm;
} rows[100];
static int row_count, has_wbsm;

static struct row *find(const char *id)
{
    for (int i = 0; i < row_count; i++)
        if (strcmp(rows[i].id, id) == 0)
            return &rows[i];
    return NULL;
}

static void load(const char *path)
{
    FILE *file = fopen(path, "r");
    char line[300];
    for (int number = 0; file && fgets(line, sizeof line, file); number++) {
        if (!number && (strstr(line, "lws") || strstr(line, "wbsm"))) {
            has_wbsm = strstr(line, "wbsm") != NULL;
            continue;
        }
        struct row *row = &rows[row_count++];
        if (sscanf(line, "%[^;];%zu;%zu;%zu;%d", row->id, row->lws, row->lws + 1, row->lws + 2, &row->wbsm) <
            4 + has_wbsm) {
            fprintf(stderr, "Malformed row '%s'\n", line);
            exit(1);
        }
    }
}

static void save(const char *path)
{
    FILE *file = fopen(path, "w");
    fputs("lws\n", file);
    for (struct row *row = rows + row_count; row-- > rows;)
        fprintf(file, "%s;%zu;%zu;%zu\n", row->id, row->lws[0], row->lws[1], row->lws[2]);
    fclose(file);
}

static const size_t *size_for(const char *id, cl_kernel kernel, const size_t *global)
{
    struct row *row = find(id);
    if (!row && getenv("SAVE") && *id != '-')
        strcpy(rows[row_count++].id, id);
    if (!row || !row->lws[0])
        return NULL;
    size_t most, *lws = row->lws, items = lws[0] * lws[1] * lws[2];
    if (getenv("BREAKS") && strcmp(getenv("BREAKS"), id) == 0)
        exit(3);
    CHECK(clGetKernelWorkGroupInfo(kernel, device, CL_KERNEL_WORK_GROUP_SIZE, sizeof most, &most, NULL));
    return items <= most && lws[0] <= global[0] && lws[1] <= global[1] && lws[2] <= global[2] ? lws : NULL;
}

int main(int count, char **arguments)
{
    load(arguments[1]);
    if (getenv("HOLD")) {
        fclose(fopen("held", "w"));
        for (int waits = 0; access("go", F_OK) && waits < 6000; waits++)
            usleep(10000);
    }
    open_device();
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    cl_program program = build(source, "");
    for (int layer = 2; layer < count; layer++) {
        char id[200], name[20];
        size_t global[3] = {1, 1, 1};
        int rounds;
        sscanf(arguments[layer], "%[^:]:%[^:]:%zu:%zu:%d", id, name, global, global + 1, &rounds);
        size_t items = global[0] * global[1];
        unsigned *data = calloc(items, sizeof *data), digest = 0;
        cl_mem out = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, items * sizeof *data, data, NULL);
        cl_kernel kernel = clCreateKernel(program, name, NULL);
        CHECK(clSetKernelArg(kernel, 0, sizeof out, &out));
        CHECK(clSetKernelArg(kernel, 1, sizeof rounds, &rounds));
        const size_t *lws = size_for(id, kernel, global);
        for (int frame = 0; frame < 3; frame++)
            CHECK(clEnqueueNDRangeKernel(queue, kernel, 3, NULL, global, lws, 0, NULL, NULL));
        CHECK(clEnqueueReadBuffer(queue, out, CL_TRUE, 0, items * sizeof *data, data, 0, NULL, NULL));
        for (size_t i = 0; i < items; i++)
            digest = digest * 31 + data[i];
        printf("%s %08x\n", id, digest);
    }
    if (getenv("SAVE"))
        save(arguments[1]);
}
