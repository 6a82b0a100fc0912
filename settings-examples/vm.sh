#!/usr/bin/env bash
# A `command` driver on govc: `machine: {command: [./vm.sh]}`. It needs jq, the usual GOVC_ variables, GOVC_FOLDER as a
# full path, and a template named after each variant. Take it as a start for any other way to make a VM.
# govc takes guestinfo only as an argument, so run this where no other user can list your processes.
set -euo pipefail
verb=$1 name=$2 input=$(cat)
vm=${GOVC_FOLDER:?}/$name
field() { jq -r "$1 // empty" <<<"$input"; }
# Unlike `ls`, this fails when vCenter cannot be asked, which must not pass for an absent VM.
found=$(govc find "$GOVC_FOLDER" -maxdepth 1 -type m -name "$name")

case $verb in
create)
    [[ $found ]] || govc vm.clone -vm "$(field .os.variant)" -on=false "$name"
    state=$(govc object.collect -s "$vm" runtime.powerState)
    [[ $state != poweredOn ]] || exit 0
    cpus=$(field .machine.cpus) memory=$(field .machine.memoryGiB) disk=$(field .machine.diskGiB)
    govc vm.change -vm "$vm" ${cpus:+-c "$cpus"} ${memory:+-m "$((memory * 1024))"} -e disk.enableUUID=TRUE \
        -e guestinfo.userdata.encoding=gzip+base64 -e "guestinfo.userdata=$(field .guestinfo)"
    if [[ $disk ]]; then
        data=$(govc device.ls -vm "$vm" 'disk-*' | sed -n '2s/ .*//p')
        govc vm.disk.change -vm "$vm" -disk.name "$data" -size "${disk}G"
    fi
    govc vm.power -on "$vm"
    ;;
destroy)
    [[ $found ]] || exit 0
    disks=$(govc device.ls -vm "$vm" 'disk-*' | wc -l)
    if ((disks > 2)); then
        echo "$name has a disk besides Bottlerocket's two, which would be deleted with it" >&2
        exit 1
    fi
    govc vm.destroy "$vm"
    ;;
esac
