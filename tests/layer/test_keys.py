"""A program is recognised in a later run, and no other program is taken for it."""

from tests.layer.helpers import launches_in, write_table


def test_source_and_options_count_but_include_paths_and_spacing_do_not(lwstune, script, hits):
    lwstune(
        "capture",
        "-o",
        "cap",
        "--",
        *script('build(ADD, "-DA=1")(queue, (64,), None, numbers(), np.int32(1))'),
    )
    write_table()
    later = script("""
        other = ADD.replace("+=", "-=")
        for source, options in [(ADD, "-I /elsewhere  -DA=1"), (ADD, "-DA=2"), (other, "-DA=1")]:
            build(source, options)(queue, (64,), None, numbers(), np.int32(1)).wait()
    """)
    assert hits(*later) == "1 hits, 2 misses"


def test_a_rebuilt_program_is_known_by_its_new_options(lwstune, script):
    command = script("""
        program = cl._cl._Program(context, "kernel void k(global int *x) { x[get_global_id(0)] = N; }")
        for options in (b"-DN=1", b"-DN=2"):
            program.build(options, None)
            cl.Kernel(program, "k")(queue, (64,), None, numbers()).wait()
            queue.finish()
    """)
    lwstune("capture", "-o", "cap", "--", *command)
    first, second = launches_in()
    assert {first.options, second.options} == {"-DN=1", "-DN=2"}
    assert not set(first.program_keys) & set(second.program_keys)
