# Made from schemas/json/openapi.json. Renew it with: VMJOBS_BLESS=1 tests/run --test service libraries::made
"""The formats of jobs, results and events."""

from __future__ import annotations

from typing import Any, Literal, NotRequired, TypeAlias, TypedDict


class Accelerator(TypedDict):
    """Some GPUs of one type."""

    accelerator_count: int
    """How many."""
    accelerator_type: str
    """Such as `nvidia-tesla-t4`."""


class AccessConfig(TypedDict):
    """An external address."""

    ip_collection: NotRequired[str]
    """*Only in v1.* The public delegated prefix that the address comes from."""
    nat_ip: NotRequired[str]
    """A reserved address."""
    network_tier: NotRequired[str]
    """`PREMIUM` or `STANDARD`."""


AccessMode: TypeAlias = Literal["ReadWriteOnce", "ReadWriteOncePod", "ReadWriteMany", "ReadOnlyMany"]
"""
How a volume may be mounted.

- `ReadWriteOnce`: By one node.
- `ReadWriteOncePod`: By one pod.
- `ReadWriteMany`: By many nodes, which live migration needs.
- `ReadOnlyMany`: By many nodes, for reading.
"""


AccessType: TypeAlias = Literal["R", "RCX", "ARCXDU"]
"""
A level of access.

- `R`: Read.
- `RCX`: Read and write.
- `ARCXDU`: Administer.
"""


Action: TypeAlias = Literal[
    "create",
    "clone",
    "update",
    "ensure",
    "rebuild",
    "delete",
    "read",
    "start",
    "stop",
    "reboot",
    "reset",
    "pause",
    "resume",
    "snapshot",
    "rollback",
    "delete_snapshot",
    "migrate",
    "restore",
    "backup",
    "restore_backup",
    "delete_backup",
    "set_password",
    "move_disk",
    "delete_disk",
]
"""
What a job does.

- `create`: Make a new VM from `spec`. With no `node`, on the one with the most free memory. Params: `id`, `force`, `node`, `exclude_nodes`, `wait_for`, `timeout`.
- `clone`: Copy the VM or template `from`, then apply `spec`. Params: `from`, `snapshot`, `full`, `storage`, `id`, `discard_local_ssd`, `node`, `exclude_nodes`, `wait_for`, `timeout`.
- `update`: Apply `spec`. `timeout` and `force` are as for `stop`, where a change needs a restart. Params: `wait_for`, `timeout`, `force`, `discard_local_ssd`, `force_resize`.
- `ensure`: Update the VM. If there is none, create it, or with `from` clone it. Params: `from`, `snapshot`, `full`, `storage`, `id`, `force_resize`, `node`, `exclude_nodes`, `wait_for`, `timeout`, `force`, `discard_local_ssd`.
- `rebuild`: Give the VM a new boot disk from `spec.image`. Its id, MACs and data disks stay. Params: `wait_for`, `timeout`, `force`, `discard_local_ssd`, `data_disks`, `auto_start`, `force_stop`.
- `delete`: Remove the VM. A running one needs `force`. Deleting what is absent succeeds unchanged. Params: `force`, `destroy_detached`, `permanently`, `detach_disks`, `wait_for`, `timeout`.
- `read`: Return the VM's state. Params: `include`, `wait_for`, `timeout`.
- `start`: Power on. Params: `wait_for`, `timeout`.
- `stop`: Ask the guest to shut down, and with `force` cut the power after `timeout` (60s). Params: `timeout`, `force`, `discard_local_ssd`.
- `reboot`: Shut down as `stop` does, and start again. Params: `wait_for`, `timeout`, `force`, `discard_local_ssd`.
- `reset`: Restart without asking the guest. Params: `wait_for`, `timeout`.
- `pause`: Freeze the guest in memory. Params: `discard_local_ssd`.
- `resume`: Continue after a pause. Params: `wait_for`, `timeout`.
- `snapshot`: Take a snapshot. With `prefix` its name ends in the time, and with `keep` only that many stay. Params: `snapshot`, `prefix`, `keep`, `with_memory`.
- `rollback`: Go back to a snapshot. The labels, the firewall and the fields in `preserve` stay as they are today. Params: `snapshot`, `preserve`, `force`, `discard_local_ssd`, `wait_for`, `timeout`.
- `delete_snapshot`: Remove one snapshot, or all but the newest `keep` with `prefix`. Params: `snapshot`, `prefix`, `keep`.
- `migrate`: Move the VM to another node. Params: `node`, `exclude_nodes`, `storage`, `timeout`.
- `restore`: Bring a deleted VM back from the recycle bin, on Dynamix. Params: none.
- `backup`: Back the VM up, without stopping it. With `keep` or its like, our older backups there are then pruned. Params: `storage`, `keep`, `keep_daily`, `keep_weekly`, `keep_monthly`.
- `restore_backup`: Go back to `backup`, keeping what `rollback` keeps. With `from`, make a new VM of that one's backup. Params: `backup`, `preserve`, `storage`, `from`, `id`, `node`, `exclude_nodes`, `force`, `discard_local_ssd`, `wait_for`, `timeout`.
- `delete_backup`: Remove one backup, or all of ours but the newest `keep`. Params: `backup`, `keep`.
- `set_password`: Give `user`, which is required, a password in the running guest, through the guest agent, which gets `timeout` (60s) to answer. Params: `user`, `password`, `timeout`.
- `move_disk`: Move a disk to `storage`, which is required, also while the VM runs. Params: `disk`, `storage`.
- `delete_disk`: Destroy a disk that was detached from the VM. Params: `disk`.
"""


class Address(TypedDict):
    """The addresses of one NIC."""

    gateway: NotRequired[str | None]
    """The IPv4 gateway."""
    gateway6: NotRequired[str | None]
    """The IPv6 gateway."""
    ip: NotRequired[str | None]
    """`dhcp`, or an IPv4 address with its prefix length, such as `192.0.2.10/24`."""
    ip6: NotRequired[str | None]
    """`dhcp`, `auto`, or an IPv6 address with its prefix length."""


class AdvancedMachineFeatures(TypedDict):
    """What the processors offer the guest."""

    enable_nested_virtualization: NotRequired[bool | None]
    """Whether the guest can run VMs."""
    enable_uefi_networking: NotRequired[bool | None]
    """Whether the firmware has a network."""
    performance_monitoring_unit: NotRequired[str | None]
    """`ARCHITECTURAL`, `STANDARD` or `ENHANCED`."""
    threads_per_core: NotRequired[int | None]
    """1 turns simultaneous multithreading off."""
    turbo_mode: NotRequired[str | None]
    """`ALL_CORE_MAX`."""
    visible_core_count: NotRequired[int | None]
    """How many of the machine type's cores the guest sees."""


class AliasIpRange(TypedDict):
    """More addresses for a NIC."""

    candidate_subnetwork_range_names: NotRequired[list[str]]
    """*Beta.* Secondary ranges for Google to choose from."""
    ip_cidr_range: str
    """An address, a range such as `10.1.2.0/24`, or only a size such as `/24`."""
    subnetwork_range_name: NotRequired[str | None]
    """The subnetwork's secondary range that it comes from."""


class Allocation(TypedDict):
    """How much of something is spoken for."""

    allocated: int
    """What guests have been given."""
    capacity: int | None
    """What there is, if the platform tells."""
    limit: int | None
    """The most that they may be given, if the target has an `overcommit`."""


Architecture: TypeAlias = Literal["x86_64", "aarch64"]
"""
A processor architecture.

- `x86_64`: 64-bit Intel and AMD.
- `aarch64`: 64-bit Arm.
"""


class BackupInfo(TypedDict):
    """One of a VM's backups."""

    bytes: int | None
    """Its size, as the platform counts that."""
    name: str
    """For `params.backup`."""
    ours: bool
    """Whether vmjobs took it. No other is ever pruned."""
    protected: bool
    """Whether the platform refuses to delete it."""
    storage: str
    """Where it is kept."""
    taken_at: str
    """When it was taken."""
    usable: bool
    """Whether it is whole, and has not failed a verification."""


BatchId: TypeAlias = str
"""The name of a batch: up to 255 bytes of printable text."""


BatchState: TypeAlias = Literal["running", "paused", "drained", "cancelled"]
"""
Whether a batch is letting jobs run.

- `running`: Its jobs run, as many at once as it allows.
- `paused`: Too many jobs failed. The rest wait to be resumed or cancelled.
- `drained`: Every job that it has admitted has ended.
- `cancelled`: An operator ended it.
"""


Binding: TypeAlias = Literal["bridge", "masquerade", "sriov"]
"""
How a NIC joins its network.

- `bridge`: Through a Linux bridge.
- `masquerade`: Behind NAT, on the pod network only.
- `sriov`: As a virtual function of the node's NIC, on a Multus network only.
"""


class Bucket(TypedDict):
    """The times that are too long for any shorter bucket, and fit this one."""

    count: int
    """How many there are."""
    up_to_ms: int
    """Its upper bound. From 100 ms on, that is at most a quarter above each of its times."""


class Cd(TypedDict):
    """What is in the CD drive."""

    cdrom_id: int
    """The id of a CD image."""


class Cdrom(TypedDict):
    """A CD drive."""

    image: NotRequired[str | None]
    """The ISO image in it. `null` ejects it."""


Change = TypedDict(
    "Change",
    {
        "from": Any,
        "path": str,
        "to": Any,
    },
)


Chipset: TypeAlias = Literal["i440fx", "Q35"]
"""
An emulated chipset.

- `i440fx`: Intel 440FX.
- `Q35`: Intel Q35.
"""


Cidr: TypeAlias = str
"""An IPv4 or IPv6 address, or a network such as `192.0.2.0/24`."""


Code: TypeAlias = Literal[
    "invalid_job",
    "key_conflict",
    "unknown_target",
    "unknown_dependency",
    "batch_conflict",
    "backlog_full",
    "forbidden",
    "suspended",
    "unsupported",
    "invalid_spec",
    "not_found",
    "already_exists",
    "ambiguous_vm",
    "precondition_failed",
    "disruption_not_allowed",
    "invalid_state",
    "unsafe_change",
    "no_capacity",
    "busy",
    "unauthorized",
    "permission_denied",
    "rate_limited",
    "unreachable",
    "intercepted",
    "platform_error",
    "task_failed",
    "not_applied",
    "timeout",
    "unhealthy",
    "unanswered",
    "state_lost",
    "crash_loop",
    "cancelled",
    "abandoned",
    "dependency_failed",
    "expired",
    "other",
]
"""
Stable error codes. Later releases may add more.

- `invalid_job`: The job breaks the job format.
- `key_conflict`: The key already belongs to another job.
- `unknown_target`: No worker has ever served the target.
- `unknown_dependency`: `after` names a key that is not known.
- `batch_conflict`: The batch already has other settings.
- `backlog_full`: The target has too many unfinished jobs.
- `forbidden`: The client may not submit this job.
- `suspended`: The VM is suspended, so its owner may only read it.
- `unsupported`: The platform cannot honour an action, field or parameter.
- `invalid_spec`: A value does not suit the platform or this VM.
- `not_found`: The VM, or something that the job refers to, does not exist.
- `already_exists`: The name or id is taken.
- `ambiguous_vm`: The name fits more than one VM.
- `precondition_failed`: `expect` did not hold, or the VM was replaced while the job ran.
- `disruption_not_allowed`: The change would interrupt a running VM, and the job does not allow that.
- `invalid_state`: The VM is not in a state that allows the action.
- `unsafe_change`: The change would put a cluster at risk.
- `no_capacity`: No node that is allowed, and not cordoned, has room for the VM.
- `busy`: The VM is locked, or kept changing under the job.
- `unauthorized`: The platform refused the worker's credential.
- `permission_denied`: The credential lacks a privilege.
- `rate_limited`: The platform asked for fewer requests.
- `unreachable`: The platform could not be reached.
- `intercepted`: Something in front of the platform, such as a proxy, answered in its place.
- `platform_error`: The platform answered with an error.
- `task_failed`: The platform took the request, and its task failed.
- `not_applied`: The platform took the writes, but read afterwards it does not have what was asked.
- `timeout`: What the job waited for did not come in time.
- `unhealthy`: A guest that was healthy before the job did not pass `verify` after it.
- `unanswered`: A call may or may not have taken effect.
- `state_lost`: Redis lost the job's record, so the job may or may not have run.
- `crash_loop`: Workers kept dying while they ran the job.
- `cancelled`: An operator cancelled the job.
- `abandoned`: An operator gave the job up after it had begun to write.
- `dependency_failed`: A job named in `after` did not succeed.
- `expired`: The job had not started by its deadline.
- `other`: A code from a later release.
"""


ComputeDriver: TypeAlias = Literal["KVM_X86", "SVA_KVM_X86"]
"""
The virtualization driver.

- `KVM_X86`: An ordinary compute.
- `SVA_KVM_X86`: A stateless one.
"""


class Cordon(TypedDict):
    """Whether a node takes VMs."""

    cordoned_by: str | None
    """The operator who cordoned it."""


class Cpu(TypedDict):
    """The processors that the guest sees: `sockets` × `cores` × `threads` of them."""

    cores: NotRequired[int | None]
    """Cores in each socket."""
    model: NotRequired[str | None]
    """The model, by the platform's name for it, such as `host`."""
    sockets: NotRequired[int | None]
    """Sockets."""
    threads: NotRequired[int | None]
    """Threads on each core."""


Cpus: TypeAlias = str | float
"""Processor time, such as `2`, `1.5` or `500m`."""


DataDisks: TypeAlias = Literal["keep", "detach", "destroy"]
"""
What a rebuild does with data disks.

- `keep`: They stay attached.
- `detach`: They are detached, and their data stays.
- `destroy`: They are destroyed.
"""


class DeadMessage(TypedDict):
    """A message that could not be read as a job. Its body is not shown, since it may hold secrets."""

    id: str
    """Names it when it is replayed or deleted."""
    reason: str
    """Why it is no job."""
    size: int
    """Its length in bytes."""
    time: str | None
    """When it was set aside."""
    user: str | None
    """The RabbitMQ user who sent it, if it carried a `user_id`."""


class Deleted(TypedDict):
    """What a deletion did."""

    deleted: int
    """How many messages are gone."""


Direction: TypeAlias = Literal["in", "out"]
"""
Which way a connection goes.

- `in`: To the VM.
- `out`: From the VM.
"""


DiskFormat: TypeAlias = Literal["qcow2", "raw"]
"""
How a disk is kept in a file.

- `qcow2`: It can hold snapshots.
- `raw`: Byte for byte.
"""


Disruption: TypeAlias = Literal["none", "restart"]
"""
Whether a change of spec may stop or restart a running VM.

- `none`: No: the change is staged for the next restart, or refused.
- `restart`: Yes, where the change needs it.
"""


class Expect(TypedDict):
    """What must be true of the VM before anything is written."""

    labels: NotRequired[dict[str, str | None]]
    """Labels that must have these values. `null` means that the label must not be there."""
    node: NotRequired[str | None]
    """The node that the VM must be on."""
    plan: NotRequired[str | None]
    """The `plan` of a dry run of this job. The job fails if it would now do anything else."""
    uid: NotRequired[str | None]
    """The `resource.uid` of an earlier result, so that a VM made since under that name is safe."""


class Failure(TypedDict):
    """Why a job did not succeed, or is being tried again."""

    code: Code
    """The kind of failure, for programs."""
    message: str
    """The cause, in the platform's own words where it gave any."""
    step: str | None
    """The step that was under way."""
    task: str | None
    """The platform's handle for the task that was under way."""


FieldPath: TypeAlias = str
"""A field of a spec, with all below it, such as `cloud_init.password`. `*` stands for any one name."""


class FieldProblem(TypedDict):
    """What is wrong with one field of a request's body."""

    detail: str
    """The cause, for people."""
    pointer: str
    """A JSON Pointer into the body, such as `/spec/cpu/cores`."""


class Firing(TypedDict):
    """One firing of a schedule."""

    batch: str
    """The id of its batch."""
    due_at: str
    """When it was due."""
    error: str | None
    """Why its jobs could not all be submitted."""
    state: str
    """`submitting`, `running`, `paused`, `succeeded` or `failed`."""


Firmware: TypeAlias = Literal["bios", "uefi", "uefi_secure"]
"""
What a VM boots with.

- `bios`: A BIOS.
- `uefi`: UEFI, without Secure Boot.
- `uefi_secure`: UEFI with Secure Boot, and the usual keys enrolled.
"""


class Forgotten(TypedDict):
    """How far a target has been forgotten."""

    ended: int
    """How many of its jobs this request has ended."""
    in_doubt: int
    """How many are in doubt, and stay so until they are resolved."""
    remaining: int
    """How many have yet to end. Ask again until there are none."""


ForwardProtocol: TypeAlias = Literal["tcp", "udp"]
"""
A transport protocol.

- `tcp`: TCP.
- `udp`: UDP.
"""


class GceDisk(TypedDict):
    """More about one disk."""

    auto_delete: NotRequired[bool]
    """Whether it is deleted with the instance. By default a new disk is, and an existing one is not."""
    kms_key_name: NotRequired[str]
    """The Cloud KMS key of a new disk, from `projects/` on."""
    multi_writer: NotRequired[bool]
    """*Beta.* Whether a new disk can be written by several instances."""
    source: NotRequired[str]
    """The name of an existing disk to attach, in place of a new one."""


class GceNic(TypedDict):
    """More about one NIC."""

    access_config: NotRequired[AccessConfig | None]
    """Its external address: `{}` for an ephemeral one, null for none."""
    alias_ip_ranges: NotRequired[list[AliasIpRange] | None]
    """Its alias IP ranges, as a whole set."""
    external_ipv6: NotRequired[bool]
    """Whether its IPv6 address is external. Fixed at creation."""
    network_ip: NotRequired[str]
    """Its internal address. By default Google picks one."""
    stack_type: NotRequired[str | None]
    """`IPV4_IPV6` for an IPv6 address too. By default `IPV4_ONLY`."""
    subnetwork: NotRequired[str]
    """Its subnetwork, by name or from `projects/` on."""


Health: TypeAlias = Literal["healthy", "unhealthy", "unverified"]
"""
What `verify` found when the job ended.

- `healthy`: The guest passed.
- `unhealthy`: It passed before the job, and not after.
- `unverified`: It was stopped or unhealthy before the job, so it was not checked. `warnings` says which.
"""


Hotplug: TypeAlias = Literal["network", "disk", "usb", "memory", "cpu", "cloudinit"]
"""
Something that can change while a VM runs.

- `network`: NICs.
- `disk`: SCSI and VirtIO disks.
- `usb`: USB devices.
- `memory`: Memory. It needs `cpu.numa`.
- `cpu`: The number of `cpu.hotplugged` processors.
- `cloudinit`: The cloud-init image.
"""


class HttpCheck(TypedDict):
    """A plain HTTP request to the guest."""

    path: NotRequired[str | None]
    """By default `/`."""
    port: NotRequired[int | None]
    """By default 80."""


Include: TypeAlias = Literal["snapshots", "backups", "usage"]
"""
What a read gives only on request, since it takes more calls.

- `snapshots`: The VM's snapshots.
- `backups`: Its backups.
- `usage`: What it uses, while it runs.
"""


Key: TypeAlias = str
"""An idempotency key: up to 255 bytes of printable text."""


class KubevirtDisk(TypedDict):
    """More about a disk."""

    access_modes: NotRequired[list[AccessMode]]
    """How a new disk may be mounted. By default as its storage class prefers."""
    boot_order: NotRequired[int | None]
    """Its place among the disks and NICs to boot from, counted from 1."""


class Lasting(TypedDict):
    """Something that an undo leaves as it is."""

    key: Key
    """The job that did it."""
    pending: bool
    """Whether the job has yet to end or to be resolved, so that a later undo can do more."""
    reason: str
    """What stays, and why."""
    vm: str
    """Its VM or pool."""


class Latency(TypedDict):
    """A histogram of times."""

    buckets: list[Bucket]
    """The buckets that are not empty, shortest first. Times over an hour are in none."""
    count: int
    """How many there are."""
    max_ms: int
    """The longest."""
    sum_ms: int
    """Their sum."""


class MachineConfig(TypedDict):
    """A machine config in the cluster's namespace."""

    kind: str
    """Its kind, such as `VmwarevsphereConfig`."""
    name: str
    """Its name."""


class Me(TypedDict):
    """A client and its rights. In each list, `*` is every one."""

    actions: list[str]
    """The actions that it may submit."""
    fields: list[str]
    """The fields of a spec that it may set."""
    name: str
    """Its name, as in events. It is `local` where no clients are configured."""
    operator: bool
    """Whether it may cancel, abandon, retry, resolve, pause and resume."""
    owners: NotRequired[list[str] | None]
    """The owners of whom it must name one. A client that need name none has no such list."""
    targets: list[str]
    """The targets that it may see and use."""


Mode: TypeAlias = Literal["EQ", "NE", "ANY"]
"""
How a rule compares a tag.

- `EQ`: It has the value.
- `NE`: It has another value.
- `ANY`: It has any value.
"""


class Moment(TypedDict):
    """One entry of a job's timeline."""

    at: str
    """When."""
    by: str | None
    """The client that brought it about."""
    detail: str | None
    """The worker, the step, the cause or the note."""
    what: str
    """
    A status, or `step`, `held`, `waiting`, `cancelling`, `handed_over`, `abandoned`, `resumed`, `recovered`,
    `noted` or `reply_lost`.
    """


Name: TypeAlias = str
"""A VM's name or native id, or a pool as `cluster/name`: up to 255 bytes of printable text."""


NetType: TypeAlias = Literal["EXTNET", "VINS", "VFNIC", "DPDK"]
"""
A kind of network.

- `EXTNET`: An external network.
- `VINS`: A virtual network segment.
- `VFNIC`: A virtual function of a host's NIC.
- `DPDK`: A DPDK network.
"""


class Network(TypedDict):
    """A connection to a network. To change one, it is detached and attached again, with a new MAC."""

    address: NotRequired[str | None]
    """The compute's address in it. By default the platform picks one."""
    ip_address: NotRequired[str | None]
    """Another name for `address`."""
    mtu: NotRequired[int | None]
    """The largest packet, on a DPDK network."""
    net_id: int
    """Its id."""
    net_type: NetType
    """The kind of network."""
    weight: NotRequired[int | None]
    """New connections are made lowest weight first, and those with none or 0 last."""


class NodeView(TypedDict):
    """What a node has, and what its guests have been given, running or not. That includes what running jobs have reserved."""

    cordoned_by: str | None
    """The operator who cordoned it, so that no VM comes to it."""
    cpus: Allocation
    """In processors."""
    free_memory: int | None
    """The bytes of memory that nothing uses now."""
    guests: int
    """How many VMs and containers it has, not counting templates."""
    memory: Allocation
    """In bytes."""
    name: str
    """As `params.node` names it."""
    online: bool
    """Whether it answers. If not, its figures may be missing or old."""
    storages: dict[str, Allocation]
    """In bytes, by name. One that nodes share has the same figures on each."""


NumaAffinity: TypeAlias = Literal["none", "strict", "loose"]
"""
How a compute is aligned with the host's NUMA nodes.

- `none`: Not at all.
- `strict`: Within one node, or it does not start.
- `loose`: Within one node where possible.
"""


OnFailure: TypeAlias = Literal["revert", "delete"]
"""
What a job that fails does about what it has done.

- `revert`: Put back what it changed, and verify the guest again.
- `delete`: Delete the VM that it made, also if it is cancelled.
"""


Owner: TypeAlias = str
"""Whose a VM is, as the value of its target's `owner_label`: up to 255 bytes of printable text."""


Period: TypeAlias = str
"""A length of time, such as `90s`, `5m` or `7d`."""


Policy: TypeAlias = Literal["RECOMMENDED", "REQUIRED"]
"""
How strict a rule is.

- `RECOMMENDED`: Followed where possible.
- `REQUIRED`: The compute does not start otherwise.
"""


class PortForward(TypedDict):
    """A port, or a range of them, forwarded to the compute."""

    local_port: NotRequired[int | None]
    """The compute's port for the first public one. By default the same number."""
    proto: ForwardProtocol
    """The protocol."""
    public_port_end: NotRequired[int | None]
    """The last public port. By default the first."""
    public_port_start: int
    """The first public port."""


Ports: TypeAlias = str | int
"""A port, or a range such as `8000-8100`."""


Power: TypeAlias = Literal["running", "stopped", "paused", "unknown"]
"""
Whether a VM runs.

- `running`: It runs.
- `stopped`: It is off.
- `paused`: It keeps its memory, and does not execute.
- `unknown`: It is between states, or the platform does not say.
"""


Priority: TypeAlias = Literal["normal", "bulk"]
"""
Which jobs get a free slot first.

- `normal`: Somebody is waiting for it.
- `bulk`: Background work. It leaves `reserved_slots` free and keeps to maintenance windows.
"""


class ProblemDetails(TypedDict):
    """An error, as RFC 9457 describes."""

    code: str
    """For programs. Where a job is refused, it is the `error.code` that its event would have."""
    detail: str
    """The cause, for people."""
    errors: NotRequired[list[FieldProblem]]
    """The fields at fault."""
    status: int
    """The response's status."""
    title: str
    """The same for every problem of this type."""
    type: str
    """`urn:vmjobs:problem:<code>`."""


Protocol: TypeAlias = Literal["tcp", "udp", "icmp", "icmpv6"]
"""
A protocol above IP.

- `tcp`: TCP, over IPv4 and IPv6.
- `udp`: UDP, likewise.
- `icmp`: ICMP of IPv4.
- `icmpv6`: ICMP of IPv6.
"""


Protocol2: TypeAlias = Literal["TCP", "UDP"]
"""
A transport protocol.

- `TCP`: TCP.
- `UDP`: UDP.
"""


class ProxmoxCpu(TypedDict):
    """The processor settings that only Proxmox VE has."""

    affinity: NotRequired[str | None]
    """
    The host processors to run on, such as `0,5,8-11`. Only `root@pam`, logged in by password, can
    change it.
    """
    architecture: NotRequired[Architecture | None]
    """The guest's architecture. Only `root@pam`, logged in by password, can change it."""
    flags: NotRequired[list[str] | None]
    """Flags to turn on or off, each with its sign, such as `+aes` or `-pcid`. The list is replaced whole."""
    hotplugged: NotRequired[int | None]
    """How many of the `sockets` × `cores` processors are plugged in. By default all."""
    limit: NotRequired[float | None]
    """The most host processors' worth of time that the VM may use. 0, the default, is no limit."""
    numa: NotRequired[bool | None]
    """Whether the guest sees NUMA nodes."""
    units: NotRequired[int | None]
    """The VM's weight against other VMs. By default 100."""


Rate: TypeAlias = str
"""Bytes or bits a second, such as `200MiB/s`, `100Mbit/s` or `1Gbps`."""


class RedisLoss(TypedDict):
    """Writes that Redis lost, as in a restore from a backup, and what was brought back from RabbitMQ."""

    in_doubt: int
    """How many could not be accounted for, and ended in doubt."""
    noticed_at: str
    """When a worker noticed it."""
    recovered_at: str | None
    """When the recovery ended. No job starts until it has."""
    restored: int
    """How many jobs, on all targets, got their result or their progress back."""


class Replay(TypedDict):
    """Which dead messages to replay or delete: give `ids` or `all`."""

    all: NotRequired[bool]
    """Every one."""
    ids: NotRequired[list[str]]
    """These."""


class Replayed(TypedDict):
    """What a replay did."""

    replayed: int
    """How many messages went back to intake."""


class ReservationAffinity(TypedDict):
    """The reservations that an instance may use."""

    consume_reservation_type: str
    """`ANY_RESERVATION`, `SPECIFIC_RESERVATION` or `NO_RESERVATION`. The values with `THEN` are *beta*."""
    key: NotRequired[str]
    """The label that picks reservations."""
    values: NotRequired[list[str]]
    """Its values."""


RuleAction: TypeAlias = Literal["accept", "drop", "reject"]
"""
What a firewall does with a connection.

- `accept`: It passes.
- `drop`: It gets no answer.
- `reject`: It is refused at once.
"""


RunStrategy: TypeAlias = Literal["Always", "Halted", "Manual", "RerunOnFailure", "Once"]
"""
When the cluster runs a VM.

- `Always`: Whenever it is not running, it is started.
- `Halted`: Never.
- `Manual`: When told to.
- `RerunOnFailure`: Until its guest shuts down; it is started again after a failure.
- `Once`: One time.
"""


class ScheduleView(TypedDict):
    """A schedule, and how its firings have gone."""

    cron: str
    """When it fires."""
    each: str
    """Its selector."""
    last: Firing | None
    """The latest firing."""
    missed_at: str | None
    """When the latest firing that never began was due."""
    name: str
    """Its name."""
    next_at: str | None
    """When the next is due. That is past while it waits for the last to finish."""
    overdue_at: str | None
    """When it counts as overdue, unless a firing succeeds first."""
    served: bool
    """Whether a running worker has it in its configuration."""
    succeeded_at: str | None
    """When the latest firing that succeeded was due."""
    target: str
    """That selector's target."""
    time_zone: str
    """By which clock."""


class Scheduling(TypedDict):
    """How an instance is scheduled."""

    instance_termination_action: NotRequired[str | None]
    """`STOP` or `DELETE`, when it is preempted."""
    maintenance_freeze_duration_hours: NotRequired[int | None]
    """*Beta.* For how many hours after its creation it is spared maintenance."""
    maintenance_interval: NotRequired[str | None]
    """*Beta.* `AS_NEEDED`, `PERIODIC` or `RECURRENT`."""
    max_run_duration: NotRequired[Period | None]
    """How long it may run before `instance_termination_action`, which is then `STOP` by default."""
    min_node_cpus: NotRequired[int | None]
    """The least vCPUs that it takes on a sole-tenant node."""
    on_host_maintenance: NotRequired[str | None]
    """`MIGRATE` or `TERMINATE`."""
    preemptible: NotRequired[bool | None]
    """Whether Google may stop it at any time."""
    protection_tier: NotRequired[str | None]
    """*Only in v1.* Such as `PROTECTION_TIER_STANDARD`."""
    provisioning_model: NotRequired[str | None]
    """`STANDARD` or `SPOT`."""


class ScratchDisk(TypedDict):
    """A local SSD."""

    interface: str
    """`NVME` or `SCSI`."""


Sensitive: TypeAlias = str
"""Text that travels to the platform, and appears in no event, log or error."""


Series: TypeAlias = Literal["n1", "n2", "n2d", "e2"]
"""
A series that has custom machine types.

- `n1`: N1.
- `n2`: N2.
- `n2d`: N2D.
- `e2`: E2.
"""


class ServedTarget(TypedDict):
    """A target in a worker's configuration."""

    name: str
    """Its name."""
    out: str | None
    """Why this worker takes none of its jobs."""


ServerState: TypeAlias = Literal["up", "blocked", "down"]
"""
What a worker finds of Redis or RabbitMQ.

- `up`: It works.
- `blocked`: RabbitMQ is short of memory or disk space.
- `down`: The worker cannot use it.
"""


class ServiceAccount(TypedDict):
    """The account that an instance runs as."""

    email: str
    """Its e-mail address."""
    scopes: NotRequired[list[str]]
    """Its scopes, as URLs or by their last part, such as `cloud-platform`. By default they stay."""


Share: TypeAlias = int | str
"""A number of machines such as `2`, or a percentage such as `25%`."""


class ShieldedVmConfig(TypedDict):
    """The Shielded VM options."""

    enable_integrity_monitoring: NotRequired[bool | None]
    """Integrity monitoring. On by default."""
    enable_secure_boot: NotRequired[bool | None]
    """Secure Boot. Off by default."""
    enable_vtpm: NotRequired[bool | None]
    """A virtual TPM. On by default."""


Size: TypeAlias = str
"""A size with a binary unit, such as `8GiB`, `8 GiB` or `8Gi`."""


class SnapshotInfo(TypedDict):
    """One of a VM's snapshots."""

    name: str
    """For `params.snapshot`."""
    taken_at: str | None
    """When it was taken, where the driver reads that."""
    usable: bool
    """Whether it is whole, so that the VM could go back to it."""


Status: TypeAlias = Literal[
    "queued",
    "running",
    "retrying",
    "succeeded",
    "failed",
    "rejected",
    "cancelled",
    "expired",
    "in_doubt",
]
"""
Where a job stands.

- `queued`: Admitted, and waiting for its turn.
- `running`: A worker has taken it up.
- `retrying`: It met a transient error, and keeps its place in line.
- `succeeded`: It did all that was asked.
- `failed`: It did not. `changes` says what it did do.
- `rejected`: It was never admitted.
- `cancelled`: An operator, or the failure of a job in `after`, ended it.
- `expired`: It had not started by its deadline.
- `in_doubt`: Nobody can say whether a call took effect. The VM's other jobs wait until it is resolved.
"""


class Step(TypedDict):
    """One write of a job, and how far that is through it."""

    name: str
    """
    For programs, and the same on every platform: `create`, `configure`, `replace_boot_disk`, `start`, `resume`,
    `pause`, `shutdown`, `power_off`, `reboot`, `reset`, `snapshot`, `delete_snapshot`, `rollback`, `migrate`,
    `delete`, `restore`, `backup`, `restore_backup`, `delete_backup`, `set_password`, `move_disk`, `delete_disk`,
    `clean_up`, `revert` or `undo`. Later releases may add more.
    """
    number: int
    """Counted from 1 in each run. A step that is sent again keeps its number."""
    of: int
    """How many the job expects to take, which may change as it goes. It is never less than `number`."""
    summary: str
    """For people, as in the timeline. Its wording may change."""


TaintEffect: TypeAlias = Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]
"""
What a taint does to pods that do not tolerate it.

- `NoSchedule`: They are not placed on the node.
- `PreferNoSchedule`: They are placed elsewhere if they can be.
- `NoExecute`: They are evicted too.
"""


class TargetHealth(TypedDict):
    """Whether workers can use a target."""

    reason: str | None
    """Why it is down."""
    target: str
    """The target."""
    up: bool
    """False while it cannot be reached, or refuses the credential."""


class TargetMetrics(TypedDict):
    """One target in one interval. Add up all workers' counts and latencies. Take the rest from any one of them."""

    backlog: int
    """Jobs that have not ended, on all workers."""
    errors: dict[str, int]
    """Those that did not succeed, by error code."""
    faults: dict[str, int]
    """Those that were somebody's fault, by whose: `caller`, `platform` or `vmjobs`."""
    finished: dict[str, int]
    """The results that this worker published, except those of dry runs, by status."""
    latency: Latency
    """Their times from submission to result, without what they asked to wait."""
    runnable: int
    """Jobs that lack nothing but a worker."""
    running: int
    """Slots in use."""
    slots: int
    """Slots in all."""
    waiting: dict[str, int]
    """Of those, the ones with no slot, by what they wait for."""


TargetName: TypeAlias = str
"""A target in the workers' configuration: up to 64 letters, digits, `-` or `_`."""


ThingKind: TypeAlias = Literal["vm", "disk", "snapshot", "machine", "pool", "secret", "backup", "other"]
"""
What a thing is. Later releases may add more kinds.

- `vm`: A virtual machine.
- `disk`: A disk or volume, with its data.
- `snapshot`: A snapshot.
- `machine`: One machine of a pool.
- `pool`: A machine pool.
- `secret`: A stored secret, such as one that holds cloud-init data.
- `backup`: A backup.
- `other`: A kind from a later release.
"""


Topology: TypeAlias = Literal["compute", "node"]
"""
Whose tags a rule looks at.

- `compute`: Other computes'.
- `node`: Hosts'.
"""


class UndoRequest(TypedDict):
    """How to undo a job or a batch."""

    cursor: NotRequired[int | None]
    """For a batch, the `next` of the answer before."""
    dry_run: NotRequired[bool]
    """Only say what would be submitted, and what would stay."""
    force: NotRequired[bool]
    """Cut the power of a guest that does not shut down."""


class Usage(TypedDict):
    """What a running VM uses. Counters begin when it starts, or arrives on its node."""

    cpu_percent: int | None
    """Of all its processors, over the last moments."""
    cpu_seconds: int | None
    """The time that all its processors have run for. A platform gives this or the last."""
    disk_read_bytes: int | None
    """Read from all its disks."""
    disk_written_bytes: int | None
    """Written to them."""
    memory_bytes: int | None
    """The memory that is in use."""
    network_received_bytes: int | None
    """Received on all its NICs."""
    network_sent_bytes: int | None
    """Sent on them."""


class UserAccess(TypedDict):
    """One user's access to the compute."""

    access_type: AccessType
    """What they may do."""
    username: str
    """The user."""


Verdict: TypeAlias = Literal["succeeded", "failed"]
"""
Whether the call in doubt took effect.

- `succeeded`: It did.
- `failed`: It did not.
"""


WaitFor: TypeAlias = Literal["address", "ready"]
"""
What a job can wait for before it finishes.

- `address`: The VM reports an IP address.
- `ready`: The VM runs, or the pool's machines are all ready.
"""


class Waiting(TypedDict):
    """Why a job is waiting."""

    job: str | None
    """The key of the job that it waits for. An owner's job is told only of that owner's."""
    job_owner: NotRequired[Owner | None]
    """The owner of that job."""
    message: str
    """The same in one line, for people."""
    reason: str
    """
    For programs: `not_before`, `after`, `window`, `batch_paused`, `batch_full`, `job_in_doubt`,
    `job_ahead`, `vm_locked`, `platform`, `backoff`, `recovering`, `target_down`, `target_paused`, `throttled`,
    `no_slot`, `node_full`, `rate_limit` or `no_worker`.
    """
    until: str | None
    """When the wait ends, where that is known."""


WantedPower: TypeAlias = Literal["running", "stopped"]
"""
Whether a VM should run.

- `running`: Started, if it is not.
- `stopped`: Shut down, if it runs.
"""


class WorkerMetrics(TypedDict):
    """One worker's figures. The counts at this level are since it started."""

    admitting: bool
    """Whether it is the one that admits jobs."""
    by_target: dict[str, TargetMetrics]
    """Each target that it serves, or has published a result for in the interval."""
    capacity: int
    """How many it can run at once: its `max_jobs`."""
    duplicates: int
    """The submissions that it recognised as duplicates."""
    finished: dict[str, int]
    """The results that it has published, by status."""
    interval_ms: int
    """The time since its last such event, which the counts in `by_target` cover."""
    retries: int
    """The attempts that ended in a retry."""
    running: int
    """The jobs that it is running now."""
    targets: list[str]
    """The targets that it serves."""
    uptime_seconds: int
    """How long it has been up."""
    version: str
    """Its release."""
    worker: str
    """The worker's id."""


class WorkerOut(TypedDict):
    """A worker that cannot use a target."""

    reason: str
    """Why it cannot."""
    worker: str
    """Its id, as in logs and timelines."""


WorkerState: TypeAlias = Literal["live", "silent"]
"""
Whether a worker is there.

- `live`: It is.
- `silent`: Its lease has ended. It is dropped from the list unless it comes back soon.
"""


class WorkerStatus(TypedDict):
    """The worker that has answered, as it is now."""

    rabbitmq: ServerState
    """Whether RabbitMQ takes its messages."""
    ready: bool
    """Whether it takes jobs."""
    reason: str | None
    """Why it does not."""
    redis: ServerState
    """Whether Redis answers it."""
    version: str
    """Its release."""
    worker: str
    """Its id, as in logs and timelines."""


class WorkerView(TypedDict):
    """One worker."""

    capacity: int
    """How many it can run at once."""
    id: str
    """As in logs and timelines."""
    running: int
    """How many jobs it is running."""
    state: WorkerState
    """Whether it has been heard from within its lease."""
    targets: list[ServedTarget]
    """Those of its targets that the client may see."""
    version: str
    """Its release."""


class AffinityRule(TypedDict):
    """A rule about where a compute runs."""

    key: str
    """The tag's name."""
    mode: Mode
    """How the tag is compared."""
    policy: Policy
    """How strict it is."""
    topology: Topology
    """Whose tags the rule looks at."""
    value: NotRequired[str]
    """The tag's value."""


class Batch(TypedDict):
    """A rollout. Every job of one batch gives the same settings."""

    canary: NotRequired[int | Literal["none"] | None]
    """
    On how many VMs all of its jobs must succeed before the rest start. It pauses if one of them fails. By
    default 1 if any of its jobs interrupts or destroys, and otherwise `none`.
    """
    id: BatchId
    """Names the batch."""
    max_failures: NotRequired[int | Literal["none"] | None]
    """
    The batch pauses once this many jobs have failed or are in doubt. By default 3 if any of its jobs
    interrupts or destroys, and otherwise `none`.
    """
    max_parallel: NotRequired[int | None]
    """How many of its jobs may run at once."""
    one_per_label: NotRequired[Name | None]
    """A label. Two VMs that have the same value of it are never changed at once."""


class BatchStatus(TypedDict):
    """How far a batch has come."""

    active: int
    """How many have been let into their VM's line, or run."""
    batch: str
    """The batch's id."""
    failed: int
    """How many failed or are in doubt."""
    owner: NotRequired[Owner | None]
    """The owner of its jobs, whose id that is."""
    reason: str | None
    """Why it is paused."""
    skipped: int
    """How many were cancelled or expired."""
    state: BatchState
    """Whether it is letting jobs run."""
    succeeded: int
    """How many succeeded."""
    total: int
    """How many jobs it has admitted."""
    unfinished: int
    """How many of them have not ended."""


class BatchView(TypedDict):
    """A batch, and where its jobs are."""

    active: int
    """How many have been let into their VM's line, or run."""
    batch: str
    """The batch's id."""
    failed: int
    """How many failed or are in doubt."""
    owner: NotRequired[Owner | None]
    """The owner of its jobs, whose id that is."""
    reason: str | None
    """Why it is paused."""
    skipped: int
    """How many were cancelled or expired."""
    state: BatchState
    """Whether it is letting jobs run."""
    succeeded: int
    """How many succeeded."""
    targets: list[str]
    """The targets of its jobs."""
    total: int
    """How many jobs it has admitted."""
    unfinished: int
    """How many of them have not ended."""


class Checks(TypedDict):
    """What a guest that was healthy before the job must do again after it."""

    agent: NotRequired[bool]
    """Its guest agent answers."""
    http: NotRequired[HttpCheck | None]
    """It answers a GET with a 2xx."""
    soak: NotRequired[Period | None]
    """How long it must then stay so. By default no time."""
    tcp: NotRequired[int | None]
    """It takes a connection on this port."""
    timeout: NotRequired[Period | None]
    """How long it gets to become healthy. By default `5m`."""


class CloudInit(TypedDict):
    """The guest's first-boot settings: either the simple fields, or raw `user_data`."""

    addresses: NotRequired[dict[str, Address | None]]
    """Addresses by NIC."""
    hostname: NotRequired[str | None]
    """The guest's host name. By default the VM's name."""
    nameservers: NotRequired[list[str] | None]
    """DNS servers."""
    password: NotRequired[Sensitive | None]
    """That account's password. It is never read back."""
    search_domain: NotRequired[str | None]
    """The DNS search domain."""
    ssh_keys: NotRequired[list[str] | None]
    """That account's public keys, one to an entry."""
    user: NotRequired[str | None]
    """The account to set up."""
    user_data: NotRequired[Sensitive | None]
    """A whole cloud-config or script. It is never read back."""


class CpuResources(TypedDict):
    """The processor time that a VM gets from its node."""

    dedicated: NotRequired[bool | None]
    """Whether each of its CPUs has one of the node's to itself."""
    limits: NotRequired[Cpus | None]
    """The most that it may use."""
    requests: NotRequired[Cpus | None]
    """What is reserved for it."""


class DeadList(TypedDict):
    """The front of the dead queue."""

    messages: list[DeadMessage]
    """Oldest first."""
    total: int
    """How many the queue holds."""


class Disk(TypedDict):
    """A disk. It can grow, and never shrinks."""

    bandwidth: NotRequired[Rate | None]
    """The most that is read and written, together. By default there is no limit."""
    image: NotRequired[str]
    """What a new disk is filled from. By default it is empty."""
    iops: NotRequired[int | None]
    """The most reads and writes a second, together. By default there is no limit."""
    size: NotRequired[Size]
    """Its capacity."""
    storage: NotRequired[str]
    """The storage, pool or class that a new disk is made in."""


class DiskFile(TypedDict):
    """More about a disk that may be a file."""

    format: NotRequired[DiskFormat]
    """The format that it is made in. By default qcow2, where its storage has that."""


DynamixSpec = TypedDict(
    "DynamixSpec",
    {
        "affinity_label": NotRequired[str | None],
        "affinity_rules": NotRequired[list[AffinityRule] | None],
        "anti_affinity_rules": NotRequired[list[AffinityRule] | None],
        "cd": NotRequired[Cd | None],
        "chipset": NotRequired[Chipset | None],
        "cpu_pin": NotRequired[bool | None],
        "custom_fields": NotRequired[dict[str, Any] | None],
        "driver": NotRequired[ComputeDriver],
        "enabled": NotRequired[bool | None],
        "extra_disks": NotRequired[list[int] | None],
        "hp_backed": NotRequired[bool | None],
        "ipa_type": NotRequired[str],
        "is": NotRequired[str],
        "name": NotRequired[Name],
        "networks": NotRequired[list[Network] | None],
        "numa_affinity": NotRequired[NumaAffinity | None],
        "pci_devices": NotRequired[list[int] | None],
        "pin_to_stack": NotRequired[bool | None],
        "port_forwarding": NotRequired[list[PortForward] | None],
        "rg_id": NotRequired[int],
        "sep_id": NotRequired[int],
        "stateless": NotRequired[bool],
        "storage_policy_id": NotRequired[int],
        "user_access": NotRequired[list[UserAccess] | None],
        "without_boot_disk": NotRequired[bool],
    },
)


class EarlierSnapshot(TypedDict):
    """A snapshot or backup job on the same target."""

    key: Key
    """Its key."""
    vm: Name
    """Its VM, as it spells that."""


class GceSpec(TypedDict):
    """What only Google Compute Engine has. A field marked *beta* makes the job use the beta API."""

    advanced_machine_features: NotRequired[AdvancedMachineFeatures | None]
    """Nested virtualization, threads and the like."""
    can_ip_forward: NotRequired[bool | None]
    """Whether it may route other hosts' packets."""
    confidential_instance_type: NotRequired[str]
    """`SEV`, `SEV_SNP` or `TDX`, for a Confidential VM. Fixed at creation."""
    deletion_protection: NotRequired[bool | None]
    """Whether Google refuses to delete it."""
    disks: NotRequired[dict[str, GceDisk]]
    """More about the disks in `disks`, by device name."""
    erase_windows_vss_signature: NotRequired[bool]
    """*Beta.* Whether restored disks lose their Windows VSS signature. Fixed at creation."""
    guest_accelerators: NotRequired[list[Accelerator] | None]
    """Its GPUs, as a whole set."""
    hostname: NotRequired[str]
    """A fully qualified name for the guest. Fixed at creation."""
    local_ssd_encryption_mode: NotRequired[str]
    """How its local SSDs are encrypted. Fixed at creation. `CMEK_ENCRYPTION` is *beta*."""
    machine_type: NotRequired[str]
    """A machine type by name, such as `n2-standard-4`, in place of `cpu` and `memory`."""
    metadata: NotRequired[dict[str, Sensitive | None]]
    """Metadata by key. A null entry is removed. Values are never read back."""
    min_cpu_platform: NotRequired[str | None]
    """The oldest CPU that it may run on, such as `Intel Ice Lake`."""
    nics: NotRequired[dict[str, GceNic]]
    """More about the NICs in `nics`, by name."""
    partner_metadata: NotRequired[dict[str, dict[str, Any] | None]]
    """*Beta.* Entries by namespace. A namespace is replaced whole, or removed by null. Never read back."""
    post_key_revocation_action_type: NotRequired[str | None]
    """*Beta.* `NOOP` or `SHUTDOWN`: what happens when its disks' key is revoked."""
    reservation_affinity: NotRequired[ReservationAffinity | None]
    """The reservations that it may use."""
    resource_policies: NotRequired[list[str] | None]
    """Its resource policies, as a whole set: by name, or from `projects/` on."""
    scheduling: NotRequired[Scheduling | None]
    """How it is scheduled. `autostart` is Google's `automaticRestart`."""
    scratch_disks: NotRequired[list[ScratchDisk]]
    """Its local SSDs. Fixed at creation."""
    series: NotRequired[Series]
    """The series of the custom type that `cpu` and `memory` make. By default the instance's own, or `n2`."""
    service_account: NotRequired[ServiceAccount | None]
    """The account that it runs as."""
    shielded_vm_config: NotRequired[ShieldedVmConfig | None]
    """*Beta* to change. The Shielded VM options."""
    tags: NotRequired[list[str] | None]
    """Network tags, as a whole set."""


class Guard(TypedDict):
    """Reasons not to run the job, which `vmjobs submit` fills in. Jobs that differ only in this are the same job."""

    fields: NotRequired[list[FieldPath] | None]
    """The only fields that a rollback or a restore may change. Workers fill this in for an owner's job, from its client's `fields`."""
    keeps_boot_disk: NotRequired[bool]
    """Whether the job is refused if it would detach the boot disk. `--previous` sets this, where a disk's line has gone."""
    labels: NotRequired[dict[str, list[str | None]]]
    """
    The labels by which the VM was selected, each with the values that it may have when the job runs. `null`
    allows it to be missing, and an empty list allows any value.
    """
    not_labels: NotRequired[dict[str, list[str]]]
    """The values that these labels must not have when the job runs, as with `label!=team=web`."""
    snapshots: NotRequired[list[EarlierSnapshot]]
    """
    Snapshot and backup jobs that were sent before this one. If one of its VM has been rejected or has ended without
    success, a job that destroys is cancelled.
    """


class HistoryEntry(TypedDict):
    """What one run of a job did to a VM, or what a job found that nobody had done through vmjobs."""

    action: NotRequired[str | None]
    """Its action."""
    actor: NotRequired[str | None]
    """The person who asked for it."""
    at: str
    """When the job ended, which for a change from outside is when that was noticed."""
    changes: list[Change]
    """Long values are cut short."""
    client: NotRequired[str | None]
    """The client that submitted it."""
    key: NotRequired[str | None]
    """The job's key."""
    omitted: NotRequired[int | None]
    """How many more changes there were than are kept."""
    outside: bool
    """Whether the changes were made outside vmjobs. If not, and no job is named, it is not known who made them."""
    owner: NotRequired[Owner | None]
    """The owner for whom it ran."""
    status: NotRequired[Status | None]
    """How it ended."""


class LibvirtSpec(TypedDict):
    """What only libvirt has."""

    disks: NotRequired[dict[str, DiskFile]]
    """More about the disks, by their slots."""
    machine: NotRequired[str]
    """The machine type of a new VM, such as `q35`. By default the host's."""
    max_memory: NotRequired[Size | None]
    """
    A ceiling below which `memory` can change while the VM runs, through the guest's balloon
    driver. By default there is no room above `memory`.
    """
    online_cpus: NotRequired[int | None]
    """
    How many of the processors in `cpu` are plugged in. It can change while the VM runs. By
    default all are.
    """
    serial: NotRequired[bool | None]
    """Whether it has a serial port, for a console. A VM that is made from nothing gets one unless this is false."""


class MemoryResources(TypedDict):
    """The memory that a VM gets from its node."""

    limits: NotRequired[Size | None]
    """The most that it may use."""
    requests: NotRequired[Size | None]
    """What is reserved for it."""


class Nic(TypedDict):
    """A NIC. It keeps its MAC address unless the job gives another."""

    allowed_addresses: NotRequired[list[Cidr] | None]
    """The only addresses that it may send from, and then only with its own MAC address. By default any."""
    connected: NotRequired[bool | None]
    """Whether its cable is plugged in. By default it is."""
    mac: NotRequired[str]
    """Its MAC address, as `52:54:00:12:34:56`."""
    model: NotRequired[str | None]
    """The device that the guest sees, such as `virtio`."""
    network: NotRequired[str]
    """The bridge or network that it is plugged into."""
    rate: NotRequired[Rate | None]
    """The most that it sends, and the most that it receives. By default there is no limit."""
    vlan: NotRequired[int | None]
    """Its VLAN tag."""


class NodeList(TypedDict):
    """Every node of a target."""

    nodes: list[NodeView]
    """By name."""


Params = TypedDict(
    "Params",
    {
        "auto_start": NotRequired[bool | None],
        "backup": NotRequired[Name | None],
        "data_disks": NotRequired[DataDisks | None],
        "destroy_detached": NotRequired[bool],
        "detach_disks": NotRequired[bool | None],
        "discard_local_ssd": NotRequired[bool | None],
        "disk": NotRequired[Name | None],
        "exclude_nodes": NotRequired[list[str]],
        "force": NotRequired[bool],
        "force_resize": NotRequired[bool],
        "force_stop": NotRequired[bool],
        "from": NotRequired[Name | None],
        "full": NotRequired[bool | None],
        "id": NotRequired[Name | None],
        "include": NotRequired[list[Include]],
        "keep": NotRequired[int | None],
        "keep_daily": NotRequired[int | None],
        "keep_monthly": NotRequired[int | None],
        "keep_weekly": NotRequired[int | None],
        "node": NotRequired[str | None],
        "password": NotRequired[Sensitive | None],
        "permanently": NotRequired[bool],
        "prefix": NotRequired[str | None],
        "preserve": NotRequired[list[FieldPath]],
        "snapshot": NotRequired[str | None],
        "storage": NotRequired[str | None],
        "timeout": NotRequired[Period | None],
        "user": NotRequired[Name | None],
        "wait_for": NotRequired[WaitFor | None],
        "with_memory": NotRequired[bool],
    },
)


class Port(TypedDict):
    """A port that reaches the guest."""

    name: NotRequired[str | None]
    """A name for Services to refer to."""
    port: int
    """Its number."""
    protocol: NotRequired[Protocol2]
    """TCP by default."""


class ProxmoxSpec(TypedDict):
    """What only Proxmox VE has."""

    agent: NotRequired[bool | None]
    """Whether the guest runs the QEMU agent, which reports its addresses."""
    cpu: NotRequired[ProxmoxCpu | None]
    """More about the processors."""
    disks: NotRequired[dict[str, DiskFile]]
    """More about the disks, by their slots."""
    hotplug: NotRequired[list[Hotplug] | None]
    """What may be added and removed while the VM runs. By default network, disk and usb."""
    name: NotRequired[str]
    """Renames the VM, or names a new one that `vm` gives by id. No other VM may have the name."""
    os_type: NotRequired[str]
    """The kind of system that a new VM is tuned for, such as `l26` or `win11`."""
    pool: NotRequired[str]
    """The resource pool that a new VM joins."""
    protection: NotRequired[bool | None]
    """Whether the VM and its disks are protected from removal."""
    serial: NotRequired[bool | None]
    """Whether it has a serial port, for a console. A VM that is made from nothing gets one unless this is false."""


Resolution = TypedDict(
    "Resolution",
    {
        "as": Verdict,
        "note": NotRequired[str | None],
    },
)


class Resource(TypedDict):
    """A VM or pool as the platform knows it."""

    addresses: list[str]
    """Its IP addresses, where the platform knows them."""
    backups: NotRequired[list[BackupInfo] | None]
    """With `include`, its backups, oldest first."""
    details: NotRequired[dict[str, Any]]
    """What else the platform computes, by driver."""
    id: str
    """The platform's own id, which a later VM may be given again."""
    name: str | None
    """The name."""
    node: str | None
    """The host or zone."""
    power: Power | None
    """Whether it runs. A pool has no power state."""
    snapshots: NotRequired[list[SnapshotInfo] | None]
    """With `include`, its snapshots, oldest first."""
    uid: str | None
    """An id that no other VM will have, for `expect.uid`."""
    usage: NotRequired[Usage | None]
    """With `include`, what it uses, unless it is stopped."""


class RollingUpdate(TypedDict):
    """How a pool's machines are replaced."""

    max_surge: NotRequired[Share | None]
    """How many machines there may be above `quantity` meanwhile. By default 1."""
    max_unavailable: NotRequired[Share | None]
    """How many machines may be missing meanwhile. By default 0."""


Rule = TypedDict(
    "Rule",
    {
        "action": RuleAction,
        "direction": Direction,
        "from": NotRequired[Cidr],
        "port": NotRequired[Ports],
        "priority": NotRequired[int],
        "protocol": NotRequired[Protocol],
        "to": NotRequired[Cidr],
    },
)


class ScheduleList(TypedDict):
    """Every schedule that the client may see."""

    schedules: list[ScheduleView]
    """By name."""


class Spared(TypedDict):
    """A thing that a job left in place, because it is not certainly this VM's alone."""

    kind: ThingKind
    """What it is."""
    name: str
    """The platform's own name for it."""
    reason: str
    """Why, for people."""


class Taint(TypedDict):
    """A taint on a pool's nodes."""

    effect: NotRequired[TaintEffect]
    """What it does to pods that do not tolerate it."""
    key: str
    """Its key."""
    value: NotRequired[str]
    """Its value."""


class TargetView(TypedDict):
    """A target's health and load, over all workers."""

    backlog: int
    """Jobs that have not ended."""
    driver: str
    """Its driver, which is empty once it has been forgotten."""
    full_nodes: NotRequired[list[str]]
    """The nodes that hold as many slots as one may, and that more jobs wait for."""
    in_doubt: int
    """Jobs in doubt that hold a VM's line."""
    max_concurrent: int
    """Slots in all."""
    name: str
    """Its name."""
    oldest_job_at: str | None
    """When the job that has been in line longest joined it."""
    paused_by: str | None
    """The operator who paused it."""
    reason: str | None
    """Why it is down."""
    redis_loss: RedisLoss | None
    """The last time that Redis lost writes, for a day after it was recovered."""
    runnable: int
    """Jobs that lack nothing but a worker."""
    running: int
    """Slots in use."""
    throttled_until: str | None
    """Until when no job starts, because the platform has asked for that."""
    up: bool
    """False while no worker can use it."""
    waiting: dict[str, int]
    """Jobs with no slot, by what they wait for. A reason that no job has is left out."""
    workers: int
    """How many workers are configured for it."""
    workers_out: list[WorkerOut]
    """The workers that are configured for it and take none of its jobs."""


class Thing(TypedDict):
    """Something on a platform that a job can destroy."""

    kind: ThingKind
    """What it is."""
    name: str
    """The platform's own name for it."""


Verify: TypeAlias = Checks | bool
"""Some checks, or `false` for none. `true` stands for `{agent: true}`."""


class WorkerList(TypedDict):
    """Every worker that Redis knows of."""

    workers: list[WorkerView]
    """By id."""


class BatchList(TypedDict):
    """The batches that changed last."""

    batches: list[BatchView]
    """The latest first."""


class Comparison(TypedDict):
    """How a VM differs from what a job asks for."""

    changes: list[Change]
    """What the job would change."""
    error: Failure | None
    """Why the job could not bring its spec about."""
    resource: Resource | None
    """The VM, if it was found."""
    uncompared: list[str]
    """The paths of the job's secrets, which are never compared."""


class Firewall(TypedDict):
    """The firewall of all a VM's NICs. It judges new connections; answers, DHCP and neighbour discovery pass."""

    inbound: NotRequired[RuleAction | None]
    """What becomes of a connection to the VM that no rule matches. By default `accept`."""
    outbound: NotRequired[RuleAction | None]
    """Likewise, of one from the VM."""
    rules: NotRequired[dict[str, Rule | None]]
    """
    Rules by name. The first that matches counts, by `priority` and then by name, after any that others have
    made. A rule is replaced whole, and a null one is removed.
    """


class KubevirtNic(TypedDict):
    """More about a NIC."""

    binding: NotRequired[Binding]
    """How it joins its network. A new NIC has `masquerade` on the pod network, and else `bridge`."""
    boot_order: NotRequired[int | None]
    """Its place among the disks and NICs to boot from, counted from 1."""
    pci_address: NotRequired[str | None]
    """Where the guest finds it, such as `0000:81:00.1`."""
    ports: NotRequired[list[Port] | None]
    """The ports that reach the guest. By default all."""


class KubevirtSpec(TypedDict):
    """What only KubeVirt has."""

    annotations: NotRequired[dict[str, str | None]]
    """The VirtualMachine's annotations. A null one is removed."""
    cpu: NotRequired[CpuResources | None]
    """The processor time that the VM gets from its node."""
    disks: NotRequired[dict[str, KubevirtDisk]]
    """More about the disks in `disks`."""
    instance_annotations: NotRequired[dict[str, str | None]]
    """Annotations for each boot's instance and pod. A null one is removed."""
    instance_labels: NotRequired[dict[str, str | None]]
    """Labels for each boot's instance and pod, which Services select by. A null one is removed."""
    memory: NotRequired[MemoryResources | None]
    """The memory that the VM gets from its node."""
    nics: NotRequired[dict[str, KubevirtNic]]
    """More about the NICs in `nics`."""
    run_strategy: NotRequired[RunStrategy]
    """When the cluster runs the VM."""


class Spec(TypedDict):
    """A virtual machine, or a Rancher machine pool."""

    annotations: NotRequired[dict[str, str | None] | None]
    """For a pool. Annotations for the MachineDeployment. A null annotation is removed."""
    autostart: NotRequired[bool | None]
    """Whether the VM starts with its host."""
    boot_order: NotRequired[list[str]]
    """The disks, CD drives and NICs that the firmware tries, by their names here."""
    cdroms: NotRequired[dict[str, Cdrom | None]]
    """CD drives by the platform's slot, such as `ide3` or `sda`. A null drive is removed."""
    cloud_credential_secret_name: NotRequired[str | None]
    """For a pool. The cloud credential, as `cattle-global-data:cc-abc12` or a Secret's name. By default the cluster's."""
    cloud_init: NotRequired[CloudInit | None]
    """The guest's first-boot settings."""
    control_plane_role: NotRequired[bool | None]
    """For a pool. Whether its machines run the control plane. Roles are fixed once the pool exists."""
    cpu: NotRequired[Cpu | None]
    """The processors that the guest sees."""
    description: NotRequired[str | None]
    """Free text."""
    disks: NotRequired[dict[str, Disk | None]]
    """Disks by the platform's slot, such as `scsi0` or `vda`, or as `boot`. A null disk is detached, never destroyed."""
    drain_before_delete: NotRequired[bool | None]
    """For a pool. Whether a node is drained before its machine is deleted. By default it is."""
    drain_before_delete_timeout: NotRequired[Period | None]
    """For a pool. How long draining may take. By default there is no limit."""
    dynamix: NotRequired[DynamixSpec]
    """What only Basis Dynamix has."""
    etcd_role: NotRequired[bool | None]
    """For a pool. Whether its machines run etcd."""
    firewall: NotRequired[Firewall | None]
    """What may reach the VM, and what it may send."""
    firmware: NotRequired[Firmware | None]
    """What the VM boots with. By default `bios`. It cannot change under an installed system."""
    gce: NotRequired[GceSpec]
    """What only Google Compute Engine has."""
    image: NotRequired[str]
    """What the boot disk of a new or rebuilt VM is made from."""
    kubevirt: NotRequired[KubevirtSpec]
    """What only KubeVirt has."""
    labels: NotRequired[dict[str, str | None]]
    """Labels by name. A null label is removed."""
    libvirt: NotRequired[LibvirtSpec]
    """What only libvirt has."""
    machine_config: NotRequired[MachineConfig]
    """For a pool. What its machines are made from. Another config replaces every machine."""
    machine_labels: NotRequired[dict[str, str | None] | None]
    """For a pool. Labels for the machines and their nodes. A null label is removed."""
    max_unhealthy: NotRequired[Share | None]
    """For a pool. None is replaced while more than this many are unhealthy. It needs `unhealthy_node_timeout`."""
    memory: NotRequired[Size | None]
    """The guest's memory."""
    nics: NotRequired[dict[str, Nic | None]]
    """NICs by the platform's name, such as `net0`. A null NIC is removed."""
    node_startup_timeout: NotRequired[Period | None]
    """For a pool. How long a machine has to join the cluster. It needs `unhealthy_node_timeout`."""
    paused: NotRequired[bool | None]
    """For a pool. Whether rollouts wait. A pool that has machines can still be scaled."""
    power: NotRequired[WantedPower]
    """Whether the VM runs when the job ends."""
    proxmox: NotRequired[ProxmoxSpec]
    """What only Proxmox VE has."""
    quantity: NotRequired[int | None]
    """For a pool. How many machines it has, from 0. By default 1."""
    rolling_update: NotRequired[RollingUpdate | None]
    """For a pool. How machines are replaced."""
    taints: NotRequired[list[Taint] | None]
    """For a pool. The nodes' taints. The list is replaced as a whole."""
    tpm: NotRequired[bool | None]
    """Whether it has a TPM 2.0. One that may hold keys cannot be removed."""
    unhealthy_node_timeout: NotRequired[Period | None]
    """For a pool. How long a node may be unhealthy before its machine is replaced. By default none is replaced."""
    unhealthy_range: NotRequired[str | None]
    """For a pool. None is replaced unless so many are unhealthy, as `[1-3]`. It needs `unhealthy_node_timeout`."""
    worker_role: NotRequired[bool | None]
    """For a pool. Whether its machines run workloads."""


class TargetList(TypedDict):
    """Every target that the client may see."""

    targets: list[TargetView]
    """By name."""


class VmView(TypedDict):
    """One VM or pool of an inventory."""

    labels: dict[str, str]
    """Its labels."""
    pool: NotRequired[str | None]
    """How a job should name the pool, in place of `vm`."""
    resource: Resource
    """Where it is, and whether it runs."""
    spec: NotRequired[Spec]
    """Its state as a spec to keep in a file: without what the platform derives, and what actions change."""
    state: NotRequired[Spec]
    """Its state, as in a result. Lists leave it out."""
    target: str
    """Its target."""
    vm: NotRequired[str | None]
    """How a job should name the VM: by its name, or by its id where the name is missing or shared."""


class History(TypedDict):
    """What has happened to one VM."""

    deleted: bool
    """Whether a job has deleted it."""
    entries: list[HistoryEntry]
    """Newest first."""
    has_more: bool
    """Whether `limit` has left older entries out."""
    missing: bool
    """Whether the platform was asked, and does not have it under this name or id."""
    state: Spec | None
    """The VM as the last job left it, or found it before deleting it."""
    uid: str
    """The VM, through all its names."""


class Job(TypedDict):
    """One change to one VM or machine pool."""

    action: Action
    """What to do."""
    actor: NotRequired[Name | None]
    """Which person asked for the job. It stands in its events."""
    after: NotRequired[list[Key] | None]
    """Keys of jobs already submitted, which must succeed first."""
    batch: NotRequired[Batch | None]
    """The rollout that the job is part of."""
    disruption: NotRequired[Disruption]
    """Whether a change of spec may stop or restart a running VM."""
    dry_run: NotRequired[bool]
    """Plan only: the result says what would change."""
    expect: NotRequired[Expect | None]
    """What must be true of the VM, or the job fails before any write."""
    expires_at: NotRequired[str | None]
    """Do not start after this time. By default, `max_age` after the job was published, or after its last wait."""
    guard: NotRequired[Guard | None]
    """Reasons not to run the job, which `vmjobs submit` fills in. Jobs that differ only in this are the same job."""
    if_still: NotRequired[Spec | None]
    """
    For an `update`: the values that the fields in `spec` had. One that has changed since is left as it is, and
    named in `warnings`. A field that is left out here had no value.
    """
    key: Key
    """The idempotency key. The same job under the same key runs once."""
    metadata: NotRequired[dict[str, Any] | None]
    """The caller's own data, echoed in every event of the job."""
    not_before: NotRequired[str | None]
    """Do not start before this time."""
    on_failure: NotRequired[OnFailure | None]
    """What the job does about its changes if it fails. By default they stay."""
    owner: NotRequired[Owner | None]
    """
    The customer for whom the job runs. It can then touch only that owner's VMs, and its `key`, `after` and
    `batch.id` are that owner's own.
    """
    params: NotRequired[Params | None]
    """The action's own arguments."""
    pool: NotRequired[Name | None]
    """A Rancher machine pool, as `cluster/name`, in place of `vm`."""
    priority: NotRequired[Priority]
    """Bulk jobs give way to normal ones."""
    spec: NotRequired[Spec | None]
    """The state to bring about. A field left out stays as it is; `null` restores its default."""
    target: TargetName
    """A target in the workers' configuration."""
    verify: NotRequired[Verify | None]
    """How to tell that the guest is healthy. In a batch, a job that restarts its VM asks the guest agent by default."""
    version: NotRequired[int | None]
    """The version of the job format: 1."""
    vm: NotRequired[Name | None]
    """The VM, by name or native id."""


class JobContext(TypedDict):
    """What a job asks for, and what acting on it would bring about."""

    behind: list[str]
    """Up to 100 jobs that are behind it in its VM's line, in their order."""
    dependants: list[str]
    """Up to 100 jobs that come `after` it, and so end unless it succeeds."""
    job: Job | None
    """The job without its secrets, unless that is no longer kept."""
    retry_refusal: str | None
    """Why it cannot be retried now."""


class JobView(TypedDict):
    """A job as it stands."""

    action: str
    """The action."""
    actor: NotRequired[str | None]
    """The person who asked for it, as submitted."""
    attempts: int
    """How often the job has been tried. Waiting for a target, or for a new worker, is no attempt."""
    batch: NotRequired[str | None]
    """The batch that the job belongs to."""
    cancelled_by: NotRequired[str | None]
    """The operator who cancelled the job."""
    changed: bool
    """Whether anything was written to the platform."""
    changes: list[Change]
    """
    What differs between before and after, whether or not the job named it, and the fields written
    that never read back. It is filled on failure too.
    """
    destroys: NotRequired[list[Thing]]
    """What went for good. For a dry run, what would."""
    digest: str
    """Tells this job from another that was sent under the same key, unless they differ only in secrets."""
    disruptive: bool
    """Whether a running VM was stopped, restarted or replaced."""
    dry_run: bool
    """Whether the job only planned."""
    ended_at: str | None
    """When it ended."""
    error: Failure | None
    """Why the job did not succeed."""
    first_error: NotRequired[Failure | None]
    """The error of the job's first run, in a result after `retry` or `resolve`."""
    health: NotRequired[Health | None]
    """How the job left its guest, if it was to verify that."""
    irreversible: NotRequired[list[str]]
    """In a dry run, what an undo could not take back."""
    key: Key
    """The job's idempotency key."""
    metadata: NotRequired[dict[str, Any]]
    """The caller's own data, as submitted."""
    omitted: NotRequired[list[str]]
    """The fields that were emptied or cut, because the result was too large. They say nothing of what the job did."""
    owner: NotRequired[Owner | None]
    """The owner for whom the job runs, and whose key that is."""
    plan: NotRequired[str | None]
    """In a dry run, a digest of what the job would do, for `expect.plan`."""
    pool: NotRequired[str | None]
    """The pool, for a job on one."""
    reboot_required: bool
    """Whether a change is staged, and takes effect at the VM's next restart."""
    replayed: bool
    """Whether this answers a job that had been submitted before."""
    resolved_by: NotRequired[str | None]
    """The operator who settled the job when it was in doubt."""
    resource: Resource | None
    """Where the VM is, and whether it runs."""
    retried_by: NotRequired[str | None]
    """The operator who asked for this run of the job."""
    reverted: NotRequired[bool]
    """Whether the job took its changes back: because the VM could not start with them, or for `on_failure`."""
    runs: int
    """1, and one more for each time that it was retried, or went on after it was resolved."""
    sequence: NotRequired[int | None]
    """Its order among all jobs, by first submission. The answer to a submission may lack it."""
    spared: NotRequired[list[Spared]]
    """What was left in place, because it is not certainly this VM's alone."""
    state: Spec | None
    """The VM afterwards, as a spec that plans no change. Secrets are left out."""
    status: Status
    """Where the job stands."""
    step: NotRequired[Step | None]
    """In a `job.step` event, the write that is about to be sent."""
    steps: NotRequired[list[str]]
    """The steps that were carried out, in words."""
    submitted_at: str
    """When it was first submitted. `report` leaves this out, so that the JSON has it once."""
    submitted_by: str | None
    """The client that submitted the job."""
    target: str
    """The target. It is empty, like `action`, where a rejected job had none that could be read."""
    timeline: NotRequired[list[Moment]]
    """What has happened to it, oldest first. Lists leave it out."""
    unexpected: NotRequired[list[str]]
    """The paths of the changes that the job neither named nor expected of its steps. An undo leaves them."""
    vm: NotRequired[str | None]
    """The VM, as the job spelled it."""
    waiting: Waiting | None
    """Why it is not running, unless it is or has ended."""
    warnings: NotRequired[list[str]]
    """What the platform warned of."""
    were_unset: NotRequired[list[str]]
    """The paths of the changes whose `from` was only the platform's default. An undo unsets them again."""


class Report(TypedDict):
    """A job and where it stands: the `data` of its events."""

    action: str
    """The action."""
    actor: NotRequired[str | None]
    """The person who asked for it, as submitted."""
    attempts: int
    """How often the job has been tried. Waiting for a target, or for a new worker, is no attempt."""
    batch: NotRequired[str | None]
    """The batch that the job belongs to."""
    cancelled_by: NotRequired[str | None]
    """The operator who cancelled the job."""
    changed: bool
    """Whether anything was written to the platform."""
    changes: list[Change]
    """
    What differs between before and after, whether or not the job named it, and the fields written
    that never read back. It is filled on failure too.
    """
    destroys: NotRequired[list[Thing]]
    """What went for good. For a dry run, what would."""
    digest: str
    """Tells this job from another that was sent under the same key, unless they differ only in secrets."""
    disruptive: bool
    """Whether a running VM was stopped, restarted or replaced."""
    dry_run: bool
    """Whether the job only planned."""
    error: Failure | None
    """Why the job did not succeed."""
    first_error: NotRequired[Failure | None]
    """The error of the job's first run, in a result after `retry` or `resolve`."""
    health: NotRequired[Health | None]
    """How the job left its guest, if it was to verify that."""
    irreversible: NotRequired[list[str]]
    """In a dry run, what an undo could not take back."""
    key: Key
    """The job's idempotency key."""
    metadata: NotRequired[dict[str, Any]]
    """The caller's own data, as submitted."""
    omitted: NotRequired[list[str]]
    """The fields that were emptied or cut, because the result was too large. They say nothing of what the job did."""
    owner: NotRequired[Owner | None]
    """The owner for whom the job runs, and whose key that is."""
    plan: NotRequired[str | None]
    """In a dry run, a digest of what the job would do, for `expect.plan`."""
    pool: NotRequired[str | None]
    """The pool, for a job on one."""
    reboot_required: bool
    """Whether a change is staged, and takes effect at the VM's next restart."""
    replayed: bool
    """Whether this answers a job that had been submitted before."""
    resolved_by: NotRequired[str | None]
    """The operator who settled the job when it was in doubt."""
    resource: Resource | None
    """Where the VM is, and whether it runs."""
    retried_by: NotRequired[str | None]
    """The operator who asked for this run of the job."""
    reverted: NotRequired[bool]
    """Whether the job took its changes back: because the VM could not start with them, or for `on_failure`."""
    spared: NotRequired[list[Spared]]
    """What was left in place, because it is not certainly this VM's alone."""
    state: Spec | None
    """The VM afterwards, as a spec that plans no change. Secrets are left out."""
    status: Status
    """Where the job stands."""
    step: NotRequired[Step | None]
    """In a `job.step` event, the write that is about to be sent."""
    steps: NotRequired[list[str]]
    """The steps that were carried out, in words."""
    submitted_at: NotRequired[str | None]
    """When it was first submitted: by its message's `timestamp`, or else when a worker took it in."""
    submitted_by: str | None
    """The client that submitted the job."""
    target: str
    """The target. It is empty, like `action`, where a rejected job had none that could be read."""
    unexpected: NotRequired[list[str]]
    """The paths of the changes that the job neither named nor expected of its steps. An undo leaves them."""
    vm: NotRequired[str | None]
    """The VM, as the job spelled it."""
    warnings: NotRequired[list[str]]
    """What the platform warned of."""
    were_unset: NotRequired[list[str]]
    """The paths of the changes whose `from` was only the platform's default. An undo unsets them again."""


class ResultEvent(TypedDict):
    """How a job ended, as a CloudEvent."""

    data: Report
    id: str
    """An event that is delivered twice has the same id both times."""
    source: str
    """`/vmjobs/<target>`, `/vmjobs/batches`, `/vmjobs/redis` or `/vmjobs/workers/<id>`."""
    specversion: str
    """Always `1.0`."""
    subject: NotRequired[str | None]
    """The VM or pool of a job, or the name of what else the event is about."""
    time: str
    """When it happened."""
    traceparent: NotRequired[str | None]
    """The trace that the job was submitted in."""
    type: str
    """
    `vmjobs.job.<status>`, `vmjobs.job.step`, `vmjobs.target.<up or down>`, `vmjobs.batch.<state>`,
    `vmjobs.redis.recovered` or `vmjobs.worker.metrics`.
    """


class ResultPage(TypedDict):
    """One page of a client's results, oldest first."""

    lost_rejections: bool
    """Whether rejections that came after the cursor are missing, because the client has had too many to keep."""
    next: str
    """The cursor to ask with next, also after an empty page."""
    results: list[ResultEvent]
    """The result events. One may come twice, and then has the same `id`."""


class Undoing(TypedDict):
    """What an undo has submitted, or would."""

    jobs: list[Job]
    """The inverse jobs, in their order. Any that had been submitted before does not run again."""
    lasting: list[Lasting]
    """What is not undone."""
    next: int | None
    """Set if the batch has more jobs than one request can deal with. Ask again with it as `cursor`."""


class VmList(TypedDict):
    """The inventory of one target, or of several."""

    unlisted: NotRequired[dict[str, str]]
    """The targets that are missing from a list of several, and why."""
    vms: list[VmView]
    """The VMs or pools, by target and name."""


class DrainPlan(TypedDict):
    """What it would take to empty a node."""

    jobs: list[Job]
    """A batch of migrations, each to a node of its own, with keys that nobody has used."""
    staying: dict[str, str]
    """Why each other guest cannot move, by its name or id."""


EventData: TypeAlias = Report | TargetHealth | BatchStatus | WorkerMetrics | RedisLoss
"""What an event says. Later releases may add other kinds."""


class JobPage(TypedDict):
    """One page of jobs, newest first."""

    jobs: list[JobView]
    """The jobs. A page may be short, or empty, and still have a `next`."""
    next: str | None
    """The cursor of the next page."""


class Event(TypedDict):
    """Something that happened to a job, a target, a batch, a worker or Redis."""

    data: EventData
    """What happened."""
    id: str
    """An event that is delivered twice has the same id both times."""
    source: str
    """`/vmjobs/<target>`, `/vmjobs/batches`, `/vmjobs/redis` or `/vmjobs/workers/<id>`."""
    specversion: str
    """Always `1.0`."""
    subject: NotRequired[str | None]
    """The VM or pool of a job, or the name of what else the event is about."""
    time: str
    """When it happened."""
    traceparent: NotRequired[str | None]
    """The trace that the job was submitted in."""
    type: str
    """
    `vmjobs.job.<status>`, `vmjobs.job.step`, `vmjobs.target.<up or down>`, `vmjobs.batch.<state>`,
    `vmjobs.redis.recovered` or `vmjobs.worker.metrics`.
    """
