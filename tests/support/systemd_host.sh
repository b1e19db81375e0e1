#!/bin/sh
# Usage: systemd_host.sh DIRECTORY PYTHON_PREFIX PYTHON SITE_PACKAGES CHECKOUT.
# This is PID 1 in systemd_host.py's namespaces.
# It installs the checkout read-only in /opt/streamclust, hides what the tests change, and starts systemd.
set -eu
scratch=$1/scratch
mkdir "$scratch"
mount -t tmpfs -o mode=755 scratch "$scratch"
install=$scratch/opt/streamclust
mkdir -p "$install/bin" "$scratch/etc" "$scratch/work"

bind_read_only() {
    mkdir -p "$2"
    mount --bind -o ro "$1" "$2"
}
bind_read_only "$2" "$install/python"
bind_read_only "$4" "$install/packages"
bind_read_only "$5" "$install/checkout"
cat >"$install/bin/streamclust" <<END
#!/bin/sh
export PYTHONPATH=/opt/streamclust/checkout:/opt/streamclust/packages LD_LIBRARY_PATH=/opt/streamclust/python/lib
exec /opt/streamclust/python/$3 -P -m streamclust "\$@"
END
chmod 755 "$install/bin/streamclust"

mount -t overlay -o "lowerdir=/etc,upperdir=$scratch/etc,workdir=$scratch/work" etc /etc
mount --rbind "$scratch/opt" /opt
for directory in /run /var/lib /var/cache /var/log /home /usr/local/bin /etc/systemd/system; do
    mount -t tmpfs -o mode=755 empty "$directory"
done
mount -t cgroup2 groups /sys/fs/cgroup
if [ -d "$1/microphone" ]; then
    mkdir /run/microphone
    mount --bind "$(readlink -f "$1/microphone")" /run/microphone
fi

mkdir -p /run/systemd/system /home/owner
for target in basic default; do
    printf '[Unit]\nDefaultDependencies=no\n' >"/etc/systemd/system/$target.target"
done
/lib/systemd/systemd --user --log-target=console &
wait
