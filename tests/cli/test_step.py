import pytest

CHARGE = "sh -c 'echo $ONWARD_EFFECT_KEY >> bank; [ -z \"$CRASH\" ] || kill -KILL 0; echo receipt'"
FIND = "'grep -qs $ONWARD_EFFECT_KEY bank && echo found || exit 1'"


def test_an_effect_cut_short_holds_the_work_until_a_person_resolves_it(anywhere):
    script = f"onward step list -- sh -c 'echo ran >> log; echo Acme'; onward step charge --effect -- {CHARGE}"
    anywhere.script("job", script, CRASH="1", status=137)

    output, errors = anywhere.script("job", script, status=75)
    assert output == "Acme\n" and "onward resolve" in errors
    assert anywhere.client().call("find_work", name="job")["hold"]["reason"] == "in_doubt"

    anywhere.onward("resolve", "job", "charge", "--done", "--result", '"by hand\\n"')
    assert anywhere.script("job", script)[0] == "Acme\nby hand\n"
    assert len(anywhere.lines("bank")) == len(anywhere.lines("log")) == 1


def test_output_is_replayed_byte_for_byte(shell):
    outputs = [b"", b"\xef\xbb\xbfa\r\n\0\x1b[31m\n\nno newline", bytes(range(256)) * 2000]
    script = ""
    for number, output in enumerate(outputs):
        (shell.folder / f"in{number}").write_bytes(output)
        script += f"onward step s{number} -- cat in{number} > ${{RUN}}{number}; rm -f in{number}; "
    shell.script("job", script + "exit 1", RUN="first", status=1)
    shell.script("job", script, RUN="second")

    for run in ("first", "second"):
        assert [(shell.folder / f"{run}{number}").read_bytes() for number in range(len(outputs))] == outputs


def test_a_failed_step_passes_on_its_status_and_may_be_tried_again_but_a_used_name_may_not(shell):
    script = """
        onward step a -- sh -c 'echo partial; exit 4' || echo "status $?"
        onward step a -- no-such-program || echo "status $?"
        onward step a -- echo whole
        onward step a -- echo twice
    """
    output, errors = shell.script("job", script, status=1)
    assert output == "partial\nstatus 4\nstatus 127\nwhole\n"
    assert "already used in this run" in errors


def test_endless_output_is_refused(shell):
    assert "over 32 MiB" in shell.script("job", "onward step a -- yes", status=1)[1]


def test_a_check_settles_the_doubt_and_one_that_breaks_does_not(shell):
    shell.script("job", f"onward step charge --effect -- {CHARGE}", CRASH="1", status=137)
    shell.script("job", f"onward step charge --idempotent --check 'exit 2' -- {CHARGE}", status=75)

    assert shell.script("job", f"onward step charge --check {FIND} -- {CHARGE}")[0] == "found\n"
    assert len(shell.lines("bank")) == 1


def test_an_effect_runs_again_when_its_check_says_that_it_did_not_happen(shell):
    shell.script("job", "onward step charge --settle 0.3 -- false", status=1)
    assert shell.script("job", f"onward step charge --check {FIND} -- {CHARGE}")[0] == "receipt\n"


def test_an_idempotent_effect_runs_again_with_the_same_key(shell):
    script = f"onward step charge --idempotent -- {CHARGE}"
    shell.script("job", script, CRASH="1", status=137)
    shell.script("job", script)
    first, second = shell.lines("bank")
    assert first == second != ""


def test_a_status_that_means_not_done_leaves_no_doubt(shell):
    script = "onward step mail --not-done 7 -- sh -c 'exit 7' || onward step mail --effect -- echo sent"
    assert shell.script("job", script)[0] == "sent\n"


def test_a_script_that_ignores_a_doubt_does_not_complete_the_work(shell):
    shell.script("job", "onward step mail --effect -- false || true", status=75)
    assert shell.json("show", "job")["workflow"]["hold"]["reason"] == "in_doubt"


def test_a_script_and_the_sdk_finish_each_others_work(shell):
    client = shell.client()
    with client.work("job") as work:
        work.step("numbers", lambda: {"total": 3})
        work.release()
    script = (
        "onward step numbers -- false; onward step word -- echo hi; onward note --decision Euros --reason Law; false"
    )
    assert shell.script("job", script, status=1)[0] == '{"total":3}\nhi\n'

    with client.work("job") as work:
        assert work.step("word", pytest.fail) == "hi\n"
        assert "Euros (because: Law)" in work.brief()


def test_a_step_whose_work_was_cancelled_runs_nothing(shell):
    shell.script("job", "onward cancel job; onward step late -- touch ran", status=1)
    assert not (shell.folder / "ran").exists()


def test_a_step_outside_run_says_how_to_hold_work(shell):
    assert "onward run NAME" in shell.onward("step", "a", "--", "true", status=1)[1]
