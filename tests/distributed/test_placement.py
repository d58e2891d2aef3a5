import pytest
import torch

from pu_lightning import UserError
from pu_lightning.distributed import gpus, meeting
from pu_lightning.distributed.placement import Placement, find_placement, first_host, is_first_rank
from tests.helpers import error_of, fit_args

SRUN = {
    "SLURM_JOB_ID": "12",
    "SLURM_STEP_NUM_TASKS": "4",
    "SLURM_STEP_NODELIST": "gpu[07-08]",
    "SLURM_PROCID": "3",
    "SLURM_LOCALID": "1",
}


@pytest.fixture
def variables(monkeypatch):
    return lambda values: [monkeypatch.setenv(name, value) for name, value in values.items()]


@pytest.fixture
def cuda(monkeypatch):
    """Sets what torch says about the machine."""
    return lambda **answers: [
        monkeypatch.setattr(torch.cuda, name, lambda *_, said=said: said) for name, said in answers.items()
    ]


@pytest.mark.parametrize(
    ("hosts", "first"),
    [("a", "a"), ("a,b", "a"), ("gpu[07-09,12],b", "gpu07"), ("r[2,3]n[10-12]", "r2n10"), ("a,gpu[1,2]", "a")],
)
def test_the_first_host_of_slurms_list(hosts, first):
    assert first_host(hosts) == first


def test_the_tasks_of_srun_are_ranks_whatever_the_jobs_name(variables):
    variables(SRUN | {"SLURM_JOB_NAME": "bash"})
    assert find_placement() == Placement(3, 4, 1, "gpu07", 15_012)
    assert not is_first_rank()


def test_a_command_typed_into_srun_pty_is_on_its_own(variables):
    variables(SRUN | {"SLURM_PROCID": "0", "SLURM_PTY_PORT": "40000"})
    assert find_placement() is None


def test_torchrun_outranks_the_srun_around_it(variables):
    variables(SRUN | (placement := Placement(0, 16, 0, "gpu08", 29_500)).variables())
    assert (find_placement(), is_first_rank()) == (placement, True)


@pytest.mark.parametrize(
    ("visible", "devices", "index"), [(1, "auto", 0), (4, "auto", 3), (4, 4, 3), (8, [4, 5, 6, 7], 7)]
)
def test_the_fourth_task_of_a_node_gets_a_gpu_that_it_can_see(visible, devices, index):
    assert gpus.device_of_task(3, devices, visible) == torch.device("cuda", index)


def test_tasks_that_share_a_gpu_are_refused(monkeypatch):
    monkeypatch.setattr(meeting.ranks, "from_all", lambda _: [("a", "card"), ("a", "card")])
    with pytest.raises(UserError, match="2 processes have 1 GPUs"):
        meeting._check_gpus(torch.device("cpu"))


@pytest.mark.parametrize(
    ("variable", "cards", "message"),
    [("SLURM_JOB_GPUS", 1, "driver.*whl/cu126"), ("SLURM_GPUS_ON_NODE", 0, "no GPU here")],
)
def test_a_job_with_gpus_does_not_train_on_its_cpus(
    tmp_path, capsys, cuda, variables, monkeypatch, variable, cards, message
):
    cuda(is_available=False, device_count=cards)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert gpus.usable_gpus("auto") == 0
    variables({variable: "0" if cards else "1"})
    assert gpus.usable_gpus("cpu") == 0
    with pytest.raises(UserError, match=message):
        gpus.usable_gpus("auto")
    assert error_of(fit_args(tmp_path / "run"), capsys)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("built", "card", "build"),
    [
        ("sm_75 sm_80 sm_90 compute_120", (7, 0), "cu126"),
        ("sm_75 sm_80 sm_90 compute_120", (8, 9), None),
        ("sm_75 sm_80 sm_90 compute_120", (13, 0), None),
        ("sm_50 sm_80 sm_90a", (10, 0), "cu130"),
    ],
)
def test_a_card_without_kernels_is_told_which_build_has_them(cuda, built, card, build):
    cuda(get_arch_list=built.split(), get_device_capability=card, get_device_name="card")
    try:
        gpus.require_kernels_for(torch.device("cuda", 0))
    except UserError as error:
        assert str(error).endswith(f"whl/{build}")
    else:
        assert build is None
