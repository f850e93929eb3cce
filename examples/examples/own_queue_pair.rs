//! rdmem for memory alone: a runtime with its own protection domain and queue pair takes buffers
//! and their keys from a heap. This one writes to itself. It needs a device with an active port.

use std::ptr::null_mut;

use anyhow::{Context, Result, ensure};
use ibverbs_sys::ibv_qp_attr_mask as Mask;
use ibverbs_sys::*;
use rdmem_linux::verbs::Nic;
use rdmem_linux::{Arena, METADATA, Pages, Rights};

fn main() -> Result<()> {
    // SAFETY: each object is checked before it is used, and lasts until the process ends.
    let (pd, cq, qp) = unsafe { own_objects() }?;
    // SAFETY: the domain is never freed.
    let nic = unsafe { Nic::adopt(pd.cast()) }?;
    let arena = Arena::builder(METADATA, Pages::private()).device(nic.device());
    // SAFETY: only the write below uses a remote key, while nothing refers to its target.
    let heap = unsafe { arena.remote_rights(Rights::WRITE) }.build()?.heap()?;

    let (mut from, to) = (heap.alloc(1000, 64)?, heap.alloc_zeroed(1000, 64)?);
    from.bytes_mut()?.fill(7);
    let [local, remote] = [&from, &to].map(|buf| buf.registration(nic.device()));
    let (local, remote) = local.zip(remote).context("the arena lacks the device")?;

    let mut sge = ibv_sge { addr: from.as_ptr() as u64, length: 1000, lkey: local.local_key.0 };
    let mut wr = ibv_send_wr { sg_list: &raw mut sge, num_sge: 1, ..Default::default() };
    (wr.opcode, wr.send_flags) =
        (ibv_wr_opcode::IBV_WR_RDMA_WRITE, ibv_send_flags::IBV_SEND_SIGNALED.0);
    (wr.wr.rdma.remote_addr, wr.wr.rdma.rkey) = (to.as_ptr() as u64, remote.remote_key.0);
    let mut wc = ibv_wc::default();
    // SAFETY: the objects are live, and both buffers outlast the write.
    unsafe {
        connect_to_itself(qp, &nic)?;
        let ops = &(*(*qp).context).ops;
        let (post, poll) = ops.post_send.zip(ops.poll_cq).context("the device cannot send")?;
        ensure!(post(qp, &raw mut wr, &mut null_mut()) == 0, "cannot post");
        while poll(cq, 1, &raw mut wc) == 0 {}
    }
    ensure!(wc.is_valid() && to.bytes()? == from.bytes()?, "the write failed: {:?}", wc.error());
    println!("wrote 1000 bytes with rdmem's keys on {}", nic.name());
    Ok(())
}

/// What the runtime has already. Nothing from here on is particular to rdmem.
unsafe fn own_objects() -> Result<(*mut ibv_pd, *mut ibv_cq, *mut ibv_qp)> {
    // SAFETY: each pointer is checked before it is passed on.
    unsafe {
        let devices = ibv_get_device_list(null_mut());
        ensure!(!devices.is_null() && !(*devices).is_null(), "there is no RDMA device");
        let context = ibv_open_device(*devices);
        ensure!(!context.is_null(), "cannot open the device");
        let (pd, cq) =
            (ibv_alloc_pd(context), ibv_create_cq(context, 1, null_mut(), null_mut(), 0));
        ensure!(!pd.is_null() && !cq.is_null(), "cannot make a domain and a completion queue");
        let cap = ibv_qp_cap { max_send_wr: 1, max_send_sge: 1, ..Default::default() };
        let (send_cq, recv_cq, qp_type) = (cq, cq, ibv_qp_type::IBV_QPT_RC);
        let qp = ibv_create_qp(
            pd,
            &mut ibv_qp_init_attr { send_cq, recv_cq, cap, qp_type, ..Default::default() },
        );
        ensure!(!qp.is_null(), "cannot make a queue pair");
        Ok((pd, cq, qp))
    }
}

unsafe fn connect_to_itself(qp: *mut ibv_qp, nic: &Nic) -> Result<()> {
    let port = nic.ports()?.into_iter().find(|port| port.is_active).context("no port is active")?;
    let gid = port.best_gid().context("the port has no GID")?;
    let (dgid, port_num) = (ibv_gid { raw: gid.address.octets() }, port.number);
    let grh = ibv_global_route { dgid, sgid_index: gid.index, hop_limit: 1, ..Default::default() };
    let mut attr = ibv_qp_attr {
        ah_attr: ibv_ah_attr { grh, dlid: port.lid, is_global: 1, port_num, ..Default::default() },
        qp_access_flags: ibv_access_flags::IBV_ACCESS_REMOTE_WRITE.0,
        // SAFETY: the caller's queue pair is live.
        dest_qp_num: unsafe { (*qp).qp_num },
        path_mtu: IBV_MTU_256,
        port_num,
        timeout: 16,
        retry_cnt: 6,
        ..Default::default()
    };
    let init = Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_ACCESS_FLAGS;
    let path = Mask::IBV_QP_AV | Mask::IBV_QP_PATH_MTU | Mask::IBV_QP_DEST_QPN;
    let receive =
        Mask::IBV_QP_RQ_PSN | Mask::IBV_QP_MAX_DEST_RD_ATOMIC | Mask::IBV_QP_MIN_RNR_TIMER;
    let retry = Mask::IBV_QP_TIMEOUT | Mask::IBV_QP_RETRY_CNT | Mask::IBV_QP_RNR_RETRY;
    let send = Mask::IBV_QP_SQ_PSN | Mask::IBV_QP_MAX_QP_RD_ATOMIC;
    for (state, mask) in (ibv_qp_state::IBV_QPS_INIT..).zip([init, path | receive, retry | send]) {
        attr.qp_state = state;
        // SAFETY: the caller's queue pair is live.
        let code =
            unsafe { ibv_modify_qp(qp, &raw mut attr, (mask | Mask::IBV_QP_STATE).0 as i32) };
        ensure!(code == 0, "cannot connect the queue pair: error {code}");
    }
    Ok(())
}
